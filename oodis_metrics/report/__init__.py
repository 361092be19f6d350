"""Pictures of evaluations and of single frames, as matplotlib figures, and the HTML report."""

from oodis_metrics.report.curves import plot_curves
from oodis_metrics.report.overlay import plot_frame
from oodis_metrics.report.page import write_report
from oodis_metrics.report.plots import plot_errors, plot_recall_by_size, summary_figures

__all__ = ["plot_curves", "plot_errors", "plot_frame", "plot_recall_by_size", "summary_figures", "write_report"]
