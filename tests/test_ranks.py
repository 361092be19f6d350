"""The same bits on any number of real processes."""

import gc
import warnings
import weakref
from unittest import mock

import cases
import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler
from torchmetrics.utilities.distributed import gather_all_tensors
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from oodis_metrics import OoDISInstanceAP, distributed, synthetic

KINDS = {"masks": {}, "coco masks": {"protocol": "coco"}, "boxes": {"iou_type": "bbox", "box_format": "xywh"}}


def frames_of(kind, seed=1, count=11):
    preds, target = cases.coco_frames(seed, "boxes" if kind == "boxes" else "masks", count)
    target = cases.in_datasets(target, ["é/1", "b"])
    target[0]["dataset"] = "only the first frame"
    return preds, target


def shard(frames, indices):
    return [[side[index] for index in indices] for side in frames]


def dealt(count, rank, world, shuffle=False):
    return list(DistributedSampler(range(count), world, rank, shuffle=shuffle))


SHARDS = {
    "uneven": lambda count, rank, world: range(count)[rank * 2 : None if rank == world - 1 else rank * 2 + 2],
    "idle ranks": lambda count, rank, world: range(count if rank == world - 1 else 0),
    "padded": dealt,
    "padded and shuffled": lambda *args: dealt(*args, shuffle=True),
    "all see all": lambda count, rank, world: range(count),
}


def score_shards(rank, world, frames, options):
    return {
        name: cases.bits(cases.filled(*shard(frames, pick(len(frames[0]), rank, world)), batch=2, **options).compute())
        for name, pick in SHARDS.items()
    }


@pytest.mark.parametrize("world", [1, 2, 3])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("text_ids", [False, True])
def test_every_rank_gets_the_single_process_result(ranks, world, kind, text_ids):
    frames = frames_of(kind)
    for number, frame in enumerate(frames[1]):
        frame["image_id"] = f"ü {number * 7 % 11}" if text_ids else number * 7 % 11 - 2**70
    expected = cases.bits(cases.score(*frames, **KINDS[kind]))
    assert ranks.run(world, score_shards, frames, KINDS[kind]) == [dict.fromkeys(SHARDS, expected)] * world


def score_own(rank, world, shards, options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return cases.bits(cases.score(*shards[rank], batch=2, **options))


def test_all_ranks_empty(ranks):
    with pytest.warns(UserWarning):
        assert ranks.run(3, score_own, [([], [])] * 3, {}) == [cases.bits(OoDISInstanceAP().compute())] * 3


def test_fewer_frames_than_ranks(ranks):
    frames = synthetic.batch(1)
    assert ranks.run(3, score_own, [frames] * 3, {}) == [cases.bits(cases.score(*frames))] * 3


@pytest.mark.parametrize("world", [2, 3])
def test_without_ids_ties_go_as_the_sampler_dealt_them(ranks, world):
    frames = frames_of("boxes", count=13)
    for frame in frames[1]:
        del frame["image_id"]
    shards = [shard(frames, range(rank, 13, world)) for rank in range(world)]
    options = KINDS["boxes"] | {"deduplicate": False}
    assert ranks.run(world, score_own, shards, options) == [cases.bits(cases.score(*frames, **options))] * world


def count_frames(ranks, shards, **options):
    return float.fromhex(dict(ranks.run(len(shards), score_own, shards, options)[0])["frames"])


def test_which_repeats_count(ranks):
    frames = synthetic.batch(2)
    assert count_frames(ranks, [shard(frames, [0, 0, 1]), shard(frames, [0])]) == 3
    assert count_frames(ranks, [frames, frames], deduplicate=False) == 4
    assert count_frames(ranks, [frames, (frames[0], cases.in_datasets(frames[1]))]) == 4


@pytest.mark.parametrize("form", ["masks", "rle", "instance_map", "boxes"])
def test_the_same_id_with_an_object_elsewhere_is_refused(ranks, form):
    def frame(x):
        mask = torch.from_numpy(cases.rectangle((32, 64), x, 4, 8, 8))
        forms = {
            "masks": mask[None],
            "rle": cases.to_rles(mask[None]),
            "instance_map": mask.int(),
            "boxes": [[x, 0, x + 8, 8]],
        }
        return [{"masks": [], "boxes": [], "scores": []}], [{form.replace("rle", "masks"): forms[form], "image_id": 0}]

    options = {"iou_type": "bbox" if form == "boxes" else "segm"}
    assert count_frames(ranks, [frame(8)] * 3, **options) == 1
    assert ranks.run(3, refuse_the_ids, [frame(0), frame(8), frame(8)], options) == [1] * 3


def refuse_the_ids(rank, world, shards, options):
    """The frames that this rank still holds after the refusal."""
    metric = cases.filled(*shards[rank], batch=2, **options)
    with pytest.raises(ValueError, match=r"two different ground truths.*deduplicate=False"):
        metric.compute()
    metric.sync_on_compute = False
    return len(metric.evaluate())


def miss_an_id(rank, world):
    preds, target = synthetic.batch(2)
    del target[1]["image_id"]
    metric = OoDISInstanceAP()
    with pytest.raises(ValueError, match=r'target\[1\] has no "image_id".*Add.*deduplicate=False'):
        metric.update(preds, target)
    return metric.update_count, cases.score(preds, target, sync_on_compute=False)["frames"]


def test_a_missing_id_is_refused_at_once(ranks):
    assert ranks.run(2, miss_an_id) == [(0, 2)] * 2


def fail_and_go_on(rank, world):
    frames = synthetic.batch(1, seed=rank)
    differing = cases.filled(*frames, min_area=50 if rank == 2 else 10)
    with pytest.raises(ValueError, match=r"rank 0 and rank 2: min_area is 10\.0 against 50\.0"):
        differing.compute()
    differing.reset()
    metric = OoDISInstanceAP(dataset_weights={"a": 1, "typo": 1})
    metric.update(*frames, dataset="a")
    with pytest.raises(ValueError, match="typo"):
        metric.compute()
    metric.reset()
    metric.update(*frames, dataset="typo" if rank else "a")
    return metric.compute()["frames"].item()


def test_errors_are_raised_on_every_rank_and_leave_the_metric_usable(ranks):
    assert ranks.run(3, fail_and_go_on) == [3] * 3


def compute_between_updates(rank, world):
    metric, seen = cases.filled(*synthetic.batch(1, seed=rank)), []
    for step in range(3):
        seen.append(metric.compute()["frames"].item())
        if rank == 0 and step == 0:
            metric.update(*synthetic.batch(1, seed=9))
    return seen


def test_no_cached_result_keeps_a_rank_from_the_gather(ranks):
    assert ranks.run(2, compute_between_updates) == [[2, 3, 3]] * 2


def count_collectives(rank, world):
    counts = []
    for frames in (0, 1 + rank * 40):
        metric = cases.filled(*synthetic.batch(frames, seed=100 * rank, iou_type="bbox"), batch=1, iou_type="bbox")
        before = dist.group.WORLD._get_sequence_number_for_group()
        with mock.patch("pickle.Pickler", None), mock.patch.object(dist.distributed_c10d, "_pickler", None):
            evaluation = metric.evaluate()
        if frames:
            evaluation.errors(), evaluation.confidence_intervals(5)
        counts.append(dist.group.WORLD._get_sequence_number_for_group() - before)
    return counts


def test_two_collectives_and_no_pickle(ranks):
    assert ranks.run(2, count_collectives) == [[2, 2]] * 2


def watch_gathered_tensors(rank, world):
    group, watched, all_gather = dist.new_group(), [], dist.all_gather

    def watch(received, sent, *args, **kwargs):
        watched.extend(map(weakref.ref, [sent, *received]))
        return all_gather(received, sent, *args, **kwargs)

    def held_bytes():
        return [ref().untyped_storage().nbytes() for ref in watched if ref() is not None]

    with mock.patch.object(dist, "all_gather", watch):
        frames = cases.score(*synthetic.batch(2, seed=10 * rank), process_group=group)["frames"]
    held = held_bytes()
    dist.barrier()
    dist.destroy_process_group(group)
    del group
    gc.collect()
    return frames, held, held_bytes()


def test_gathered_tensors_live_as_long_as_their_group_but_hold_no_memory(ranks):
    """Were gloo's threads left to free them, a script that ends in `compute()` would now and then abort."""
    assert ranks.run(2, watch_gathered_tensors) == [(4, [0] * 6, [])] * 2


def use_keywords(rank, world):
    frames, calls = synthetic.batch(1 + rank, seed=10 * rank), []
    groups = [dist.new_group([0, 2]), dist.new_group([1])]

    def gather(tensor, group=None):
        calls.append(tensor.dtype)
        return gather_all_tensors(tensor, group)

    on_step = OoDISInstanceAP(dist_sync_on_step=True, sync_on_compute=False)
    return {
        "process_group": cases.score(*frames, process_group=groups[rank % 2])["frames"],
        "dist_sync_fn": (cases.score(*frames, dist_sync_fn=gather)["frames"], calls),
        "sync_on_compute": cases.score(*frames, sync_on_compute=False)["frames"],
        "compute_on_cpu": cases.score(*frames, compute_on_cpu=True)["frames"],
        "distributed_available_fn": cases.score(*frames, distributed_available_fn=lambda: False)["frames"],
        "forward": OoDISInstanceAP()(*frames)["frames"].item(),
        "dist_sync_on_step": (on_step(*frames)["frames"].item(), on_step.compute()["frames"].item()),
    }


def test_the_keywords_of_torchmetrics(ranks):
    for rank, result in enumerate(ranks.run(3, use_keywords)):
        assert result == {
            "process_group": 2 if rank == 1 else 4,
            "dist_sync_fn": (6, [torch.uint8]),
            "sync_on_compute": rank + 1,
            "compute_on_cpu": 6,
            "distributed_available_fn": rank + 1,
            "forward": rank + 1,
            "dist_sync_on_step": (6, rank + 1),
        }


def sync_by_hand(rank, world):
    metric = cases.filled(*synthetic.batch(2, seed=rank))
    metric.persistent(True)
    with metric.sync_context():
        synced, stored = metric.compute()["frames"].item(), metric.state_dict()
        with pytest.raises(TorchMetricsUserError, match="unsync"):
            metric.update(*synthetic.batch(1))
    resumed, alone = OoDISInstanceAP(), OoDISInstanceAP(sync_on_compute=False)
    resumed.load_state_dict(stored)
    resumed.update(*synthetic.batch(1, seed=50 + rank))
    alone.merge_state(metric)
    return synced, resumed.compute()["frames"].item(), alone.compute()["frames"].item()


def test_a_synced_state_dict_holds_all_ranks_and_resumes_without_repeats(ranks):
    assert ranks.run(2, sync_by_hand) == [(3, 5, 2)] * 2


def consolidate(rank, world, frames):
    metric = cases.filled(*shard(frames, range(rank, 11, world)), protocol="coco", deduplicate=False)
    metric.persistent(True)
    stored, scores = OoDISInstanceAP(protocol="coco", sync_on_compute=False), metric.consolidate().scores()
    stored.load_state_dict(metric.state_dict())
    return scores, cases.floats(metric.compute()), len(stored.evaluate())


def test_consolidating_moves_all_frames_to_the_first_rank_and_changes_no_score(ranks):
    frames = frames_of("masks")
    scores = cases.score(*frames, protocol="coco")
    assert ranks.run(2, consolidate, frames) == [(scores, scores, 11), (scores, scores, 0)]


def diagnosis(evaluation):
    calls = evaluation.errors, evaluation.frames, evaluation.by_size, evaluation.operating_point
    return repr(
        [*(call() for call in calls), evaluation.confidence_intervals(20), evaluation.pr_curve().precision.tolist()]
    )


def diagnose(rank, world, frames):
    return diagnosis(cases.filled(*shard(frames, dealt(len(frames[0]), rank, world))).evaluate())


def test_diagnosis_is_the_same_after_streaming_merging_and_gathering(ranks):
    frames = frames_of("masks")
    expected = diagnosis(cases.filled(*frames).evaluate())
    merged = cases.filled(*shard(frames, range(5, 11)), batch=1)
    merged.merge_state(cases.filled(*shard(frames, range(5)), batch=2))
    assert [diagnosis(merged.evaluate()), *ranks.run(3, diagnose, frames)] == [expected] * 4


def transport(rank, world, backend):
    with mock.patch.object(dist, "get_backend_config", return_value=backend):
        return [str(distributed._transport(None, torch.device(device))) for device in ("cpu", "cuda:1")]


def test_the_transport_device_follows_the_backend(ranks):
    assert ranks.run(1, transport, "cuda:nccl") == [["cuda", "cuda:1"]]
    assert ranks.run(1, transport, "cpu:gloo,cuda:nccl") == [["cpu", "cpu"]]


def compute_in_inference_mode(rank, world):
    group = dist.new_group(backend="cpu:gloo")
    with torch.inference_mode():
        return cases.score(*synthetic.batch(1, seed=rank), process_group=group)["frames"]


def test_compute_in_inference_mode_on_a_backend_that_names_its_device(ranks):
    assert ranks.run(2, compute_in_inference_mode) == [2, 2]
