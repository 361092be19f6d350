"""Connected components."""

from __future__ import annotations

import numpy as np

from oodis_metrics.arrays import ranges
from oodis_metrics.geometry.regions import Regions
from oodis_metrics.geometry.runs import Runs, from_runs, in_order, to_runs


def components(region: Regions) -> Regions:
    """The 8-connected components of one region, in the order of their first pixels row by row.

    SciPy labels the graph of the runs that touch, so the cost follows the outline and not the frame.
    """
    # It takes as long to import as all else that scoring files needs.
    from scipy.sparse import csgraph, csr_array

    start, end, _ = to_runs(in_order(region, by_columns=False))
    # With a gap after each row, no run touches another across the frame's edge.
    width, row = region.size[1], start // region.size[1]
    left, right = start + row, end + row
    first_below = right.searchsorted(left + width + 1)
    touching = left.searchsorted(right + width + 1, "right") - first_below
    links, link_starts = ranges(first_below, touching).astype(np.int32), np.append(0, touching.cumsum())
    graph = csr_array((np.ones(len(links)), links, link_starts.astype(np.int32)), shape=(len(start), len(start)))
    count, labels = csgraph.connected_components(graph, directed=False)
    return from_runs(Runs(start, end, labels), count, region.size)
