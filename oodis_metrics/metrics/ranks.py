"""The records of several ranks as those of one process."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from oodis_metrics.arrays import Ints
from oodis_metrics.guards import check_ids_name_frames
from oodis_metrics.records.table import AnyRecords, Records


def join_ranks(ranks: Sequence[AnyRecords], deduplicate: bool) -> AnyRecords:
    """The frames of all ranks that count, in the order of `counted_frames`."""
    return type(ranks[0]).join(ranks).select(counted_frames(ranks, deduplicate))


def counted_frames(ranks: Sequence[Records], deduplicate: bool) -> Ints:
    """Which of the ranks' frames, laid end to end, count, in the order in which `DistributedSampler` dealt them.

    Two frames are the same if they were loaded from the same stored state or, with `deduplicate`, have the same id.
    The n-th copy on one rank then stands for the n-th copy on another, and the first one dealt stays.
    """
    if deduplicate:
        check_ids_name_frames(ranks)
    # Loaded frames come before all that the sampler dealt since.
    turns = [np.arange(len(rank)) - np.count_nonzero(rank.origin) for rank in ranks]
    dealt = np.concatenate(turns).argsort(kind="stable")
    if not deduplicate and not any(rank.origin.any() for rank in ranks):
        return dealt
    identities = [identity for rank in ranks for identity in _identities(rank, deduplicate)]
    first: dict[object, int] = {}
    for index in dealt.tolist():
        first.setdefault(identities[index], index)
    return np.fromiter(first.values(), np.int64, len(first))


def _identities(rank: Records, deduplicate: bool) -> list[object]:
    """For each frame, something that equals only its counterpart's on another rank."""
    identities: list[object] = []
    copies: Counter[object] = Counter()
    for key, fingerprint, origin in zip(rank.keys, rank.fingerprint.tolist(), rank.origin.tolist(), strict=True):
        name = (key, fingerprint) if deduplicate and key[1] is not None else origin or object()
        copies[name] += 1
        identities.append((name, copies[name]))
    return identities
