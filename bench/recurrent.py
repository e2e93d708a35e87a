"""Times a training step of two stacked recurrent layers, beside PyTorch's.

    scripts/build recurrent_step && python bench/recurrent.py

A step is the forward pass, a mean squared error over all steps, the backward
pass and Adam's update. Each measurement is a process of its own, and the best
of the rounds counts. Both get their input with the steps first. PyTorch has its
fused Adam and no subnormal numbers, and is tried with and without oneDNN, and with a
malloc that keeps what is freed.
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("cells", nargs="*", default=["LSTM", "GRU", "RNN"])
    defaults = {"steps": 200, "batch": 32, "width": 128, "threads": 2, "rounds": 3}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--onednn", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    sizes = [args.steps, args.batch, args.width, args.threads]
    if args.onednn is not None:
        return time_pytorch(bool(args.onednn), args.cells[0], sizes)

    print("| Cell | Doppio, ms | PyTorch, ms | Lead | Doppio, MB | PyTorch, MB |")
    print("|---|--:|--:|--:|--:|--:|")
    flags = [f"--{name}={getattr(args, name)}" for name in defaults]
    for cell in args.cells:
        ours, theirs = [], []
        for _ in range(args.rounds):
            ours.append(measure([str(PROGRAM), cell, *map(str, sizes)], {}))
            for onednn, env in [(1, {}), (1, KEEP_FREED), (0, KEEP_FREED)]:
                command = [sys.executable, __file__, cell, f"--onednn={onednn}"]
                theirs.append(measure(command + flags, env))
        ms, mb = map(min, zip(*ours, strict=True))
        peer_ms, peer_mb = map(min, zip(*theirs, strict=True))
        print(
            f"| {cell} | {ms:.1f} | {peer_ms:.1f} | {peer_ms / ms:.2f} "
            f"| {mb:.0f} | {peer_mb:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
