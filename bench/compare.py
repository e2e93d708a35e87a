"""Times Doppio beside its peers and the machine's limits. It fails if their results differ."""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from cases import Case, rows
from peers import PEERS

BENCH = Path(__file__).resolve().parent
BUILD = BENCH.parent / "build"


def output(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def measure(row: str, case: Case, peers: list[str], folder: Path) -> dict[str, float]:
    """Doppio's seconds, those of the memory traffic alone, and the arithmetic to be done."""
    net, inputs, parameters, result = (
        folder / name for name in ["net.pbtxt", "x.npz", "w.npz", "y.npy"]
    )
    net.write_text(case.net)
    np.savez(inputs, allow_pickle=False, **case.inputs)
    np.savez(parameters, allow_pickle=False, **case.parameters)
    operands = [net, "--input", inputs, "--params", parameters]
    results = [f"{name}_grad" for name in case.trained]
    if results:
        wanted = ",".join(case.trained)
        output(
            BUILD / "doppio", "grad", net, "--of=Y", "--wrt", wanted, "--output", net
        )
    elif case.others:
        results = ["Y", *case.others]
    compared = ["--fetch", results[0]] if results else []
    output(BUILD / "doppio", "run", *operands, *compared, "--output", result)
    operands += ["--fetch", ",".join(results)] if results else []
    ours = np.load(result).ravel()
    for peer in peers:
        theirs = np.load(folder / f"{peer} {row}.npy").ravel()
        error = abs(ours) - abs(theirs) if case.others else ours - theirs
        if not np.linalg.norm(error) <= 1000 * np.finfo(
            ours.dtype
        ).eps * np.linalg.norm(theirs):
            sys.exit(f"{row}: Doppio and {peer} disagree")
    return {
        "Doppio": json.loads(output(BUILD / "doppio", "bench", *operands, "--json"))[
            "median_ns"
        ]
        * 1e-9,
        # A complex multiply-add is four real ones.
        "float32 operations": case.operations
        * case.arrays[0].itemsize
        / (2 if np.iscomplexobj(case.arrays[0]) else 4),
        "memory": float(
            output(
                BUILD / "bench/limits",
                sum(array.nbytes for array in [ours, *case.arrays]),
            )
        ),
    }


def work_in(seconds: float, call: float) -> float | None:
    """What is left of a peer's time without the call. None if that is within the call's noise."""
    return seconds - call if seconds > 1.25 * call else None


def duration(seconds: float) -> str:
    unit, scale = (
        ("ns", 1e9)
        if seconds < 999.5e-9
        else ("µs", 1e6)
        if seconds < 999.5e-6
        else ("ms", 1e3)
    )
    return f"{seconds * scale:.3g} {unit}" if math.isfinite(seconds) else ""


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument(
        "words",
        nargs="*",
        default=[""],
        help="time only rows whose names hold one of these",
    )
    parser.add_argument(
        "--rounds",
        type=int,
        default=2,
        help="keep everyone's best of so many (default 2)",
    )
    parser.add_argument(
        "--python",
        action="append",
        default=[],
        metavar="PEER=PATH",
        help="an interpreter for one peer, if this one lacks it",
    )
    options = parser.parse_args()
    pythons = dict(item.partition("=")[::2] for item in options.python)
    if not pythons.keys() <= PEERS.keys():
        parser.error(f"the peers are {', '.join(PEERS)}")
    makers = {
        row: make for row, make in rows() if any(word in row for word in options.words)
    }
    if not makers or options.rounds < 1:
        parser.error("there is nothing to time")
    best: dict[tuple[str, str], float] = defaultdict(lambda: math.inf)
    calls: dict[tuple[str, str], float] = {}
    peak = 0.0
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(options.rounds):
            for peer in PEERS:
                python = pythons.get(peer, sys.executable)
                times = json.loads(
                    output(python, "-B", BENCH / "peers.py", peer, folder, *makers)
                )
                for row, (seconds, call) in times.items():
                    best[row, peer] = min(best[row, peer], seconds)
                    calls[row, peer] = min(calls.get((row, peer), call), call)
            for row, make in makers.items():
                peers = [peer for peer in PEERS if math.isfinite(best[row, peer])]
                for who, seconds in measure(row, make(), peers, Path(folder)).items():
                    best[row, who] = min(best[row, who], seconds)
                peak = max(peak, float(output(BUILD / "bench/limits")))
    print(f"The peak is {peak / 1e9:.0f} GFLOP/s in float32.")
    print("The peers' times are without the cost of calling them.")
    print("A dash means that the rest is too small a part of a call to measure.\n")
    print("| Work | Doppio |", " | ".join(PEERS), "| Lead | Share of the limit |")
    print("|---|" + "--:|" * (len(PEERS) + 2) + "---|")
    for row in makers:
        ours = best[row, "Doppio"]
        theirs = [work_in(best[row, peer], calls.get((row, peer), 0)) for peer in PEERS]
        fastest = min((time for time in theirs if time), default=math.inf)
        least, limit = max(
            (best[row, "float32 operations"] / peak, "arithmetic"),
            (best[row, "memory"], "memory"),
        )
        times = [duration(time) if time else "–" for time in [ours, *theirs]]
        lead = f"{fastest / ours:.1f}" if math.isfinite(fastest) else ""
        print(
            "|", " | ".join([row, *times, lead, f"{least / ours:.0%} of {limit}"]), "|"
        )


if __name__ == "__main__":
    main()
