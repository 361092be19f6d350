"""The data set that each file of labels or of predictions belongs to, as far as its path tells.

A file's data set is the innermost of its folders, or its own name if it is a JSON file, that names one. These do: a
name that holds a public set's, `<set>_label.json`, and a top folder of the labels that the submission has too. Of
several COCO label files, each is a data set in any case.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import takewhile

from oodis_metrics.io.names import BOX_LABEL, JSON, known_set, set_parts


def spell_label_sets(paths: Collection[str], submitted_parts: Collection[str]) -> dict[str, str | None]:
    """For each of these label files, which are of one kind, the part of its path that names its data set."""
    parts = {path: set_parts(path) for path in paths}
    wrapper = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, zip(*parts.values(), strict=False))]
    own = {each[-1] for path, each in parts.items() if BOX_LABEL.search(path)}
    # The folders within a set that has its plain name are its sequences.
    if not any(part == known_set(part) for part in wrapper):
        tops = {(path, each[len(wrapper)]) for path, each in parts.items() if len(each) > len(wrapper)}
        own |= {top for path, top in tops if JSON.search(path) or top in submitted_parts}
    return {path: _innermost(each, own) for path, each in parts.items()}


def set_names(spellings: Iterable[str | None]) -> dict[str, str]:
    """What each spelling is called in the results: a public set by its plain name, unless that would pool two."""
    spelt = defaultdict(set)
    for spelling in filter(None, spellings):
        spelt[known_set(spelling) or spelling].add(spelling)
    return {spelling: name if len(each) == 1 else spelling for name, each in spelt.items() for spelling in each}


def prediction_sets(paths: Collection[str], label_sets: Mapping[str, str]) -> dict[str, str | None]:
    """The data set of each of these files of predictions. `label_sets` is what `set_names` gave for the labels."""
    spellings = {path: _innermost(set_parts(path), label_sets) for path in paths}
    names: dict[str | None, str | None] = {None: None}
    for spelling, name in set_names(spellings.values()).items():
        # Where the labels have two sets that this may stand for, the names of the frames decide.
        is_open = len({each for spelt, each in label_sets.items() if known_set(spelt) == name}) > 1
        names[spelling] = label_sets.get(spelling, None if is_open else name)
    return {path: names[spelling] for path, spelling in spellings.items()}


def _innermost(parts: tuple[str, ...], own: Collection[str]) -> str | None:
    return next((part for part in reversed(parts) if part in own or known_set(part)), None)
