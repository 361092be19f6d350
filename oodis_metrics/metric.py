"""The migration of a pickled metric of format version 1, which names this module. Today's is in `metrics/`.

Lightning's `save_hyperparameters` puts such pickles into checkpoints, which would not open at all without it.
"""

from __future__ import annotations

from typing import Any

from oodis_metrics.metrics import instance
from oodis_metrics.metrics.keywords import MetricKeywords
from oodis_metrics.metrics.stored import as_chunks
from oodis_metrics.records.instances import InstanceRecords


class OoDISInstanceAP(instance.OoDISInstanceAP):
    def __setstate__(self, old: dict[str, Any]) -> None:
        if not isinstance(old["_state"], InstanceRecords):
            return super().__setstate__(old)
        options = vars(old["options"]) | {key: old[key] for key in MetricKeywords.__optional_keys__}
        options["dataset_weights"] = options["dataset_weights"] and dict(options["dataset_weights"])
        self.__class__ = instance.OoDISInstanceAP  # type: ignore[assignment]
        instance.OoDISInstanceAP.__init__(self, **options)
        self.persistent(any(old["_persistent"].values()))
        self._set_chunks(as_chunks(old["_state"]))
        self._update_count = old["_update_count"]
