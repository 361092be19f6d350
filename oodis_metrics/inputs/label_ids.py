"""What the values of a label map mean, in each of the two encodings."""

from __future__ import annotations

_ANOMALIES = range(26_000, 27_000)
# 26, a group of anomalies, is ignored as void is.
_VOID = frozenset([*range(7), 9, 10, 14, 15, 16, 18, 26, 29, 30])
_CLASSES = range(-1, 34)
_INSTANCES = range(1_000, 34_000)


def from_instance_map(values: list[int], ignore_index: int | None, where: str) -> tuple[list[int], list[int]]:
    """The objects' values and the void ones, of the distinct ``values`` of an ``instance_map``."""
    objects = sorted(value for value in values if value not in (0, ignore_index))
    if any(value in _ANOMALIES for value in objects) and not _foreign(objects):
        raise ValueError(
            f"{where} holds {_listed(values)}, which are Cityscapes ids: there 0 is void and the road has an id. "
            'Give this map as "cityscapes_ids".'
        )
    if ignore_index is None or ignore_index not in values:
        return objects, []
    before, after = ignore_index - 1, ignore_index + 1
    counts_up_to_it = 1 < before == sum(0 < value < ignore_index for value in objects)
    if counts_up_to_it or (before in objects and after in objects):
        raise ValueError(
            f"{where} numbers its objects through ignore_index={ignore_index}, so that value may be an object or "
            'void. Set `ignore_index` to a value that no object has, or to None and give void as "ignore".'
        )
    return objects, [ignore_index]


def from_cityscapes_ids(values: list[int], where: str) -> tuple[list[int], list[int]]:
    """The objects' values and the void ones, of the distinct ``values`` of a Cityscapes instance map."""
    values = sorted(values)
    nonzero = [value for value in values if value]
    counts_up = nonzero == list(range(1, len(nonzero) + 1))
    if _foreign(values) or (nonzero and (counts_up or set(values) <= _VOID - {26})):
        raise ValueError(
            f"{where} holds {_listed(values)}, not the benchmark's ids (26000 and up for anomalies, 7 for road, "
            "0 for void). Those come from a 16-bit *_instanceIds.png read without conversion; a 0/1/255 pixel "
            'label has no instances. A map with 0 as background is an "instance_map".'
        )
    return [value for value in values if value in _ANOMALIES], [value for value in values if value in _VOID]


def _foreign(values: list[int]) -> bool:
    return any(value not in _CLASSES and value not in _INSTANCES for value in values)


def _listed(values: list[int]) -> str:
    shown = sorted(values)
    return ", ".join(map(str, shown if len(shown) <= 8 else [*shown[:4], "...", *shown[-3:]]))
