"""Real processes that join a gloo group on loopback for each job. One pool serves the whole test run."""

import multiprocessing
import os
import pickle
import tempfile
import traceback
from datetime import timedelta
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist

SECONDS = 90


def _serve(rank, connection):
    torch.set_num_threads(1)
    while True:
        world, store, job, args = pickle.loads(connection.recv_bytes())
        # These tell Lightning that its processes are already running.
        launched = {"LOCAL_RANK": str(rank), "WORLD_SIZE": str(world), "MASTER_ADDR": "127.0.0.1"}
        try:
            with mock.patch.dict(os.environ, launched):
                timeout = timedelta(seconds=SECONDS / 3)
                dist.init_process_group("gloo", init_method=store, rank=rank, world_size=world, timeout=timeout)
                reply = True, job(rank, world, *args)
                dist.barrier()
        except BaseException:
            reply = False, traceback.format_exc()
        if dist.is_initialized():
            dist.destroy_process_group()
        connection.send_bytes(pickle.dumps(reply))


class RankPool:
    def __init__(self):
        self.workers = []

    def run(self, world, job, *args):
        """`job(rank, world, *args)` on each rank; their results."""
        context = multiprocessing.get_context("spawn")
        for rank in range(len(self.workers), world):
            ours, theirs = context.Pipe()
            self.workers.append((context.Process(target=_serve, args=(rank, theirs), daemon=True), ours))
            self.workers[-1][0].start()
        with tempfile.TemporaryDirectory() as folder:
            for _, connection in self.workers[:world]:
                connection.send_bytes(pickle.dumps((world, (Path(folder) / "store").as_uri(), job, args)))
            if not all(connection.poll(SECONDS) for _, connection in self.workers[:world]):
                self.close()
                raise TimeoutError("a rank hangs")
            replies = [pickle.loads(connection.recv_bytes()) for _, connection in self.workers[:world]]
        assert all(ok for ok, _ in replies), "\n".join(value for ok, value in replies if not ok)
        return [value for _, value in replies]

    def close(self):
        for process, _ in self.workers:
            process.kill()
        self.workers = []
