"""Times real models on Doppio and its peers. It fails if Doppio's results are no peer's."""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from compare import BENCH, BUILD, duration, output
from engines import ENGINES, WORKS

ROWS = """
    minilm minilm:lengths minilm@8 minilm_int8 distilbert dinov2 detr whisper_encoder whisper_step
    smollm2 smollm2:decode smollm2@8:decode smollm2@4:decode resnet18 mobilenetv3 silero_vad:stream
""".split()

# An engine's "seconds", "first", "memory" and "results".
Figures = dict[str, Any]


def run(engine: str, folder: Path, work: str, scratch: Path) -> Figures | None:
    """None if OpenVINO cannot run the model."""
    python, environment = sys.executable, os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    if engine == "Doppio":
        python = str(BUILD / "python-environment/bin/python")
        environment["PYTHONPATH"] = str(BUILD / "python-site")
    results = scratch / "results.npz"
    done = subprocess.run(
        [python, "-B", BENCH / "engines.py", engine, folder, work, results],
        env=environment,
        capture_output=True,
        text=True,
    )
    if done.returncode and engine == "OpenVINO":
        print(f"OpenVINO fails on {folder.name}", file=sys.stderr)
        return None
    if done.returncode:
        sys.exit(f"{engine} fails on {folder.name}: {done.stderr}")
    figures: Figures = json.loads(done.stdout.splitlines()[-1])
    return figures | {"results": dict(np.load(results))}


def distance(got: Figures, wanted: Figures) -> float:
    """The largest relative distance of any result."""
    if got["results"].keys() != wanted["results"].keys():
        return math.inf
    gaps = [
        np.linalg.norm(got["results"][name] - y) / (np.linalg.norm(y) + 1e-6)
        for name, y in wanted["results"].items()
    ]
    return float(np.max(gaps))


def measure(row: str, zoo: Path, rounds: int, scratch: Path) -> dict[str, Figures]:
    model, _, work = row.partition(":")
    name, _, bits = model.partition("@")
    folder = zoo / name
    if bits:
        source, folder = folder, scratch / model
        folder.mkdir()
        shutil.copy(source / "a.npz", folder)
        paths = [source / "model.onnx", "--output", folder / "model.onnx"]
        output(BUILD / "doppio", "quantize", *paths, "--bits", bits)
    best: dict[str, Figures] = {}
    for engine in rounds * list(ENGINES):
        if new := run(engine, folder, work or "steady", scratch):
            old = best.setdefault(engine, new)
            old.update({k: min(old[k], new[k]) for k in ["seconds", "first", "memory"]})
    # Engines round a quantised model's activations each in its own way.
    allowed = 0.1 if bits or "_int8" in name or "_q" in name else 2e-3
    # A peer may be the one that is off, as ONNX Runtime is in a sigmoid's tail.
    errors = [distance(best["Doppio"], best[peer]) for peer in best if peer != "Doppio"]
    if not any(error <= allowed for error in errors):
        sys.exit(f"{row}: Doppio differs from its peers by {errors}")
    return best


def add_zoo_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--zoo",
        type=Path,
        default=BUILD / "bench/zoo",
        help="holds MODEL/model.onnx and MODEL/a.npz; what it lacks is downloaded",
    )
    parser.add_argument(
        "--rounds",
        type=int,
        default=2,
        help="keep everyone's best of so many (default 2)",
    )


def fill_zoo(zoo: Path, names: Iterable[str]) -> None:
    if missing := [name for name in names if not (zoo / name).exists()]:
        output(sys.executable, "-B", BENCH / "model_zoo.py", zoo, *missing)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/models", description=__doc__)
    parser.add_argument(
        "rows",
        nargs="*",
        default=ROWS,
        help=f"MODEL[@BITS][:{'|'.join(WORKS)}], where BITS is for `doppio quantize`; "
        f"by default {' '.join(ROWS)}",
    )
    add_zoo_options(parser)
    parser.add_argument("--threads", type=int, help="by default all the cores")
    options = parser.parse_args()
    if options.rounds < 1 or (options.threads is not None and options.threads < 1):
        parser.error("--rounds and --threads must be at least 1")
    names = {row.partition(":")[0].partition("@")[0] for row in options.rows}
    fill_zoo(options.zoo, names)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    print("The first result and the memory are Doppio's, and then ONNX Runtime's.\n")
    print("| Model |", " | ".join(ENGINES), "| Lead | First result | Peak memory |")
    print("|---|" + "--:|" * (len(ENGINES) + 3))
    for row in options.rows:
        with tempfile.TemporaryDirectory() as scratch:
            best = measure(row, options.zoo, options.rounds, Path(scratch))
        times = [best[e]["seconds"] if e in best else math.inf for e in ENGINES]
        pair = [best["Doppio"], best["ONNX Runtime"]]
        cells = [
            row,
            *map(duration, times),
            f"{min(times[1:]) / times[0]:.2f}",
            " / ".join(f"{each['first'] * 1e3:.0f}" for each in pair) + " ms",
            " / ".join(f"{each['memory'] / 1e6:.0f}" for each in pair) + " MB",
        ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
