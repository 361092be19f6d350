"""A table of methods as LaTeX, Markdown or CSV. In each, a name stays the text that it was."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from itertools import groupby
from typing import NamedTuple

from oodis_metrics.tables.cells import printable

# The names of ablations often hold these, and pdfLaTeX knows them only as commands of its math mode.
_SYMBOLS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ≤≥≠≈∞"
_COMMANDS = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon varphi chi "
    "psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega leq geq neq approx infty"
)
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # After the end of a row or a rule, LaTeX would take these for the start of an argument.
    | {character: "{" + character + "}" for character in "[]*("}
    | {symbol: f"$\\{command}$" for symbol, command in zip(_SYMBOLS, _COMMANDS.split(), strict=True)}
    | {
        "\N{MINUS SIGN}": "$-$",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
)
# Not every dialect of Markdown lets a backslash escape the second group.
_MARKDOWN = str.maketrans(
    {character: "\\" + character for character in "\\`*_[]|"}
    | {"&": "&amp;", "<": "&lt;", ">": "&gt;", "~": "&#126;", "$": "&#36;"}
)


class Heading(NamedTuple):
    """The head of a column."""

    dataset: str
    """Empty where the frames have no data set."""
    score: str
    direction: int
    """1 if higher is better, -1 if lower is, and 0 if neither is."""


class Cell(NamedTuple):
    """One method's score. A score that it lacks has no cell."""

    value: str
    interval: tuple[str, str] | None
    is_best: bool


Rows = dict[str, list[Cell | None]]


def latex(headings: list[Heading], rows: Rows) -> str:
    """A `tabular` for the package booktabs."""

    def text(name: str) -> str:
        # pdfLaTeX knows no combining accent, which macOS puts in file names.
        escaped = printable(unicodedata.normalize("NFC", name)).translate(_LATEX)
        # Two dashes, apostrophes or commas would be joined into one sign.
        return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)

    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    def shown(cell: Cell | None) -> str:
        if cell is None:
            return "--"
        value = rf"\textbf{{{cell.value}}}" if cell.is_best else cell.value
        return value + (rf" {{\scriptsize [{cell.interval[0]}, {cell.interval[1]}]}}" if cell.interval else "")

    lines = [rf"\begin{{tabular}}{{l{'r' * len(headings)}}}", r"\toprule"]
    if any(each.dataset for each in headings):
        spans, rules, last = [], [], 1
        for dataset, group in groupby(each.dataset for each in headings):
            width = len(list(group))
            spans.append(rf"\multicolumn{{{width}}}{{c}}{{{text(dataset)}}}")
            rules.append(rf"\cmidrule(lr){{{last + 1}-{last + width}}}")
            last += width
        lines += [line(["", *spans]), " ".join(rules)]
    arrows = {1: r"\,$\uparrow$", -1: r"\,$\downarrow$", 0: ""}
    lines += [line(["Method", *(each.score + arrows[each.direction] for each in headings)]), r"\midrule"]
    lines += [line([text(name), *map(shown, cells)]) for name, cells in rows.items()]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def markdown(headings: list[Heading], rows: Rows) -> str:
    """A table as GitHub reads it."""

    def text(name: str) -> str:
        return printable(name).translate(_MARKDOWN)

    def shown(cell: Cell | None) -> str:
        if cell is None:
            return "-"
        value = f"**{cell.value}**" if cell.is_best else cell.value
        return value + (f" ({cell.interval[0]} to {cell.interval[1]})" if cell.interval else "")

    arrows = {1: " ↑", -1: " ↓", 0: ""}
    table = [["Method", *(text(_joined(each)) + arrows[each.direction] for each in headings)]]
    table += [[text(name), *map(shown, cells)] for name, cells in rows.items()]
    widths = [max(3, *map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, [":".ljust(widths[0], "-"), *(":".rjust(width, "-") for width in widths[1:])])
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in table)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def comma_separated(headings: list[Heading], rows: Rows) -> str:
    """Bare numbers, so that a program can read them. The ends of an interval have columns of their own."""

    def text(name: str) -> str:
        # A spreadsheet would run such a cell as a formula.
        return re.sub(r"^(?= *[=+\-@])", "'", printable(name))

    has_intervals = any(cell and cell.interval for cells in rows.values() for cell in cells)
    ends = ["", " low", " high"] if has_intervals else [""]

    def shown(cell: Cell | None) -> list[str]:
        values = [cell.value, *(cell.interval or ())] if cell and cell.value != "n/a" else []
        return values + [""] * (len(ends) - len(values))

    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["Method", *(text(_joined(each)) + end for each in headings for end in ends)])
    writer.writerows([text(name), *(value for cell in cells for value in shown(cell))] for name, cells in rows.items())
    return file.getvalue().removesuffix("\n")


def _joined(heading: Heading) -> str:
    return f"{heading.dataset} {heading.score}" if heading.dataset else heading.score
