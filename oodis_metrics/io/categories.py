"""Which categories of COCO files are anomalies."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from oodis_metrics.io.coco import CocoFile
from oodis_metrics.io.layout import CATEGORY
from oodis_metrics.io.messages import FileError, Notes, listed
from oodis_metrics.options import is_integer, sorted_numbers

Categories = Collection[float] | None
"""The ids of some categories, or None for all."""


def checked_categories(category: int | Iterable[int] | None) -> Categories:
    if category is None:
        return None
    return sorted_numbers("category", [category] if is_integer(category) else category, is_integer, "integers")


def check_known(chosen: Categories, files: Sequence[CocoFile]) -> None:
    """Refuse a chosen category that none of the scored files has."""
    if chosen is None:
        return
    if not files:
        raise ValueError("--category chooses among the categories of COCO files, and none is scored. Leave it out.")
    names = {category: name for file in files for category, name in _declared(file).items()}
    known = set(names).union(*map(_used, files))
    if known and (unknown := set(chosen) - known):
        raise FileError(
            f"{files[-1].where}: has no category {_listed(unknown, {})}. There are {_listed(known, names)}."
        )


def kept_categories(
    results: CocoFile | None, labels: CocoFile | None, chosen: Categories, notes: Notes
) -> tuple[Categories, Categories]:
    """The categories to keep of a file of results and of its labels. A side that is no COCO file is None."""
    predicted, labelled, names = _used(results), _used(labels), _declared(labels)
    if chosen is not None:
        known = labelled | names.keys()
        if results:
            _check_numbering(results, predicted, known, chosen, notes)
        # Labels that know only one category hold the anomalies, whatever a model's own number for them is.
        return chosen, chosen if len(known) > 1 else None
    for file, used in ((labels, labelled), (results, predicted)):
        if file and len(used) > 1:
            raise FileError(
                f"{file.where}: has the categories {_listed(used, names)}, and OoDIS scores one class. "
                "Give those that are anomalies as --category."
            )
    wanted = labelled if labels else {CATEGORY}
    if results and predicted and wanted and predicted != wanted:
        mismatch = f"has category_id {_listed(predicted, names)}, but the objects have {_listed(wanted, names)}"
        if predicted <= names.keys():
            raise FileError(f"{results.where}: {mismatch}. Give the anomalies' categories as --category.")
        notes.add(f"{results.where}: {mismatch}. They are scored as one class.")
    return None, None


def _check_numbering(
    results: CocoFile, predicted: set[float], known: set[float], chosen: Collection[float], notes: Notes
) -> None:
    """One id chooses on both sides, which goes wrong where a model numbers the classes otherwise than the labels."""
    foreign = predicted.difference(known, chosen)
    if 0 in foreign and {each + 1 for each in predicted} <= known:
        raise FileError(
            f"{results.where}: numbers its categories from 0 ({_listed(predicted, {})}), but the labels from 1 "
            f"({_listed(known, {})}). Add 1 to each category_id."
        )
    if predicted and predicted.isdisjoint(chosen):
        notes.add(f"{results.where}: has no result of the chosen categories, only of {_listed(predicted, {})}.")
    elif foreign and len(known) > 1:
        notes.add(
            f"{results.where}: has category_id {_listed(foreign, {})}, which the labels do not know. Check that both "
            "number the classes alike."
        )


def _used(file: CocoFile | None) -> set[float]:
    return {each.category_id for each in file.annotations if each.category_id is not None} if file else set()


def _declared(file: CocoFile | None) -> dict[float, str]:
    """The names of the categories by id, without the parent of all others that Roboflow adds as category 0."""
    categories = file.categories if file else []
    parents = {each.supercategory for each in categories if each.id != 0}
    return {
        each.id: str(each.name or "")
        for each in categories
        if isinstance(each.id, int | float)
        and not (each.id == 0 and each.supercategory == "none" and each.name in parents)
    }


def _listed(ids: Collection[float], names: dict[float, str]) -> str:
    return listed([f"{each} ({names[each]:.50})" if names.get(each) else str(each) for each in sorted(ids)], most=10)
