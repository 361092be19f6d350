"""Scores as tables, for a terminal and for a paper."""

from oodis_metrics.tables.cells import by_dataset as by_dataset
from oodis_metrics.tables.cells import heading as heading
from oodis_metrics.tables.cells import number as number
from oodis_metrics.tables.cells import printable as printable
from oodis_metrics.tables.results import TableFormat, results_table
from oodis_metrics.tables.terminal import comparison_table, score_table

__all__ = ["TableFormat", "comparison_table", "results_table", "score_table"]
