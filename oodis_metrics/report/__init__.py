"""Pictures of an evaluation and of single frames, as matplotlib figures."""

from oodis_metrics.report.overlay import plot_frame
from oodis_metrics.report.plots import plot_curves, plot_errors, plot_recall_by_size

__all__ = ["plot_curves", "plot_errors", "plot_frame", "plot_recall_by_size"]
