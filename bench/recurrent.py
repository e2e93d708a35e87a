"""Times a training step of two stacked recurrent layers, beside PyTorch's.

    scripts/build recurrent_step && python bench/recurrent.py

A step is the forward pass, a mean squared error over all steps, the backward
pass and Adam's update. Both get their input with the steps first. PyTorch has
its fused Adam and no subnormal numbers. It is tried with and without oneDNN,
and with a malloc that keeps what is freed. The fastest of those then takes
turns with Doppio, and the least memory of any counts. Each turn is a process of
its own, and the table has the medians and the range of the rounds' leads.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

PROGRAM = Path(__file__).resolve().parent.parent / "build/bench/recurrent_step"
WARM_STEPS, TIMED_STEPS = 5, 30
KEEP_FREED = {"MALLOC_TRIM_THRESHOLD_": str(1 << 32), "MALLOC_MMAP_MAX_": "0"}


def status_bytes(key: str) -> int:
    found = re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024


def time_pytorch(onednn: bool, cell: str, sizes: list[int]) -> None:
    import torch

    steps, batch, width, threads = sizes
    # Before the threads start, so that they inherit it.
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    torch.backends.mkldnn.enabled = onednn

    def train(steps: int, batch: int, width: int) -> list[float]:
        stack = getattr(torch.nn, cell)(width, width, num_layers=2)
        adam = torch.optim.Adam(stack.parameters(), fused=True)
        x, target = torch.randn(2, steps, batch, width)
        seconds = []
        for _ in range(WARM_STEPS + TIMED_STEPS):
            start = time.perf_counter()
            adam.zero_grad()
            torch.nn.functional.mse_loss(stack(x)[0], target).backward()
            adam.step()
            seconds.append(time.perf_counter() - start)
        return seconds[WARM_STEPS:]

    train(2, 2, 2)  # So that the code that it loads is not counted as memory.
    before = status_bytes("VmRSS")
    median = statistics.median(train(steps, batch, width))
    print(median, status_bytes("VmHWM") - before)


def measure(command: list[str], env: dict[str, str]) -> tuple[float, float]:
    seconds, grown = subprocess.check_output(command, env=os.environ | env).split()
    return float(seconds) * 1e3, int(grown) / 1e6


def table_row(cell: str, sizes: list[int], flags: list[str], rounds: int) -> str:
    peer = [sys.executable, __file__, cell, *flags]
    settings = [
        ([*peer, f"--onednn={onednn}"], env)
        for onednn in (0, 1)
        for env in ({}, KEEP_FREED)
    ]
    trials = [measure(*setting) for setting in settings]
    fastest = settings[trials.index(min(trials))]
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(measure([str(PROGRAM), cell, *map(str, sizes)], {}))
        theirs.append(measure(*fastest))
    leads = sorted(b[0] / a[0] for a, b in zip(ours, theirs, strict=True))
    ms, peer_ms = (statistics.median(t for t, _ in side) for side in (ours, theirs))
    return (
        f"| {cell} | {ms:.1f} | {peer_ms:.1f} "
        f"| {statistics.median(leads):.2f} ({leads[0]:.2f} to {leads[-1]:.2f}) "
        f"| {max(mb for _, mb in ours):.0f} | {min(mb for _, mb in trials):.0f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("cells", nargs="*", default=["LSTM", "GRU", "RNN"])
    defaults = {"steps": 200, "batch": 32, "width": 128, "threads": 2}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--onednn", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    sizes = [getattr(args, name) for name in defaults]
    if args.onednn is not None:
        return time_pytorch(bool(args.onednn), args.cells[0], sizes)

    print("| Cell | Doppio, ms | PyTorch, ms | Lead | Doppio, MB | PyTorch, MB |")
    print("|---|--:|--:|--:|--:|--:|")
    flags = [f"--{name}={getattr(args, name)}" for name in defaults]
    for cell in args.cells:
        print(table_row(cell, sizes, flags, args.rounds), flush=True)


if __name__ == "__main__":
    main()
