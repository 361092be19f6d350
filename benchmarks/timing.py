"""Timing, memory and table helpers."""

import random
import statistics
import threading
import time

import psutil
import torch


def race(contenders, seconds=2.0, most=25):
    """Each contender's median time and its result. They take turns in changing order, so that noise hits all alike."""
    times, results = {name: [] for name in contenders}, {}
    for turn in range(most + 1):
        for name, run in random.Random(turn).sample(list(contenders.items()), len(contenders)):
            if turn > 2 and sum(times[name]) > seconds:
                continue
            _synchronise()
            start = time.perf_counter()
            results[name] = run()
            _synchronise()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(taken[1:]) for name, taken in times.items()}, results


def _synchronise():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def peak_mib(run, device="cpu", interval=0.0005):
    """The memory held before `run` and the most held during it: the process's, or torch's on a GPU."""
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return before / 2**20, torch.cuda.max_memory_allocated() / 2**20
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch():
        while not done.wait(interval):
            samples.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    run()
    done.set()
    watcher.join()
    return samples[0] / 2**20, max(samples) / 2**20


def table(title, header, rows):
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def ms(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def ratio(a, b):
    return f"{a / b:.3g}x" if a / b < 999 else f"{a / b:.0f}x"
