"""Refusals of input that is well formed, but would be misread and give a wrong score in silence.

A false refusal ends someone's training run, so each guard asks for more evidence than true input gives. Where one
frame cannot give enough, the frame keeps a clue in its records, and the verdict falls on the whole data set. All ranks
hold the same records by then, so all raise alike, and no frame is lost.
"""

from oodis_metrics.guards.data_sets import check_data_set, check_ids_name_frames, named

__all__ = ["check_data_set", "check_ids_name_frames", "named"]
