"""Times a step of fine-tuning at batch 8 x 64 on Doppio and on PyTorch with PEFT.

It fails if their losses differ.
"""

import argparse
import json
import math
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from compare import BENCH, BUILD, duration
from compare_models import add_zoo_options, fill_zoo
from trainers import ENGINES, LOSSES, WORKS

ROWS = [f"{model}:{work}" for model in LOSSES for work in WORKS]


def run(engine: str, zoo: Path, row: str) -> dict[str, Any]:
    python, environment = sys.executable, dict(os.environ)
    if engine == "Doppio":
        python = str(BUILD / "python-environment/bin/python")
        environment["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's, which has no work.
        environment["PYTHONPATH"] = str(BUILD / "python-site")
    done = subprocess.run(
        [python, "-B", BENCH / "trainers.py", engine, zoo, row],
        env=environment,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{engine} fails on {row}: {done.stderr}")
    figures: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return figures


def measure(row: str, zoo: Path, rounds: int) -> list[str]:
    runs = [[run(engine, zoo, row) for engine in ENGINES] for _ in range(rounds)]
    ours, theirs = (min(each, key=lambda x: x["seconds"]) for each in zip(*runs))
    # Adapters start from different random numbers, so their steps differ.
    compared = 1 if row.endswith(":lora") else 2
    for got, wanted in zip(ours["losses"][:compared], theirs["losses"]):
        if not math.isclose(got, wanted, rel_tol=1e-3):
            sys.exit(f"{row}: the losses are {ours['losses']} and {theirs['losses']}")
    return [
        row,
        duration(ours["seconds"]),
        duration(theirs["seconds"]),
        f"{theirs['seconds'] / ours['seconds']:.2f}",
        f"{ours['memory'] / 1e6:.0f} / {theirs['memory'] / 1e6:.0f} MB",
        f"{ours['new']:.3f}" if "new" in ours else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/training", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"by default {' '.join(ROWS)}")
    add_zoo_options(parser)
    options = parser.parse_args()
    if options.rounds < 1 or not set(options.rows) <= set(ROWS):
        parser.error(f"--rounds must be at least 1, and the rows are {' '.join(ROWS)}")
    fill_zoo(options.zoo, LOSSES)
    print("| Step | Doppio | PyTorch | Lead | Peak memory | A new length |")
    print("|---|" + "--:|" * 5)
    for row in options.rows or ROWS:
        cells = measure(row, options.zoo, options.rounds)
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
