"""Labels, submissions and score maps as files. Only `read_target` imports torch."""

from oodis_metrics.io.labels import read_target
from oodis_metrics.io.messages import FileError
from oodis_metrics.io.scoring import evaluate_submission
from oodis_metrics.io.verify import verify_submission
from oodis_metrics.io.writer import SubmissionWriter

__all__ = ["FileError", "SubmissionWriter", "evaluate_submission", "read_target", "verify_submission"]
