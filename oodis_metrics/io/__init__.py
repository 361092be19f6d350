"""The benchmark's files: labels and submissions. Nothing here imports torch until it meets pixels."""

from oodis_metrics.io.labels import read_target
from oodis_metrics.io.scoring import evaluate_submission
from oodis_metrics.io.source import FileError
from oodis_metrics.io.verify import verify_submission
from oodis_metrics.io.writer import SubmissionWriter

__all__ = ["FileError", "SubmissionWriter", "evaluate_submission", "read_target", "verify_submission"]
