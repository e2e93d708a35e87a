"""Runs one model on one engine, in a process of its own: engines.py ENGINE FOLDER WORK RESULTS.npz

Prints its times and its memory as JSON. Every engine is called as its users call it from Python.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Feed = dict[str, Any]
Run = Callable[[Feed], Feed]
# Takes a model's path, and a map from an input to the output that the next call takes for it.
Load = Callable[[str, dict[str, str]], Run]

THREADS = len(os.sched_getaffinity(0))


def carrying(run: Run, carry: dict[str, str]) -> Run:
    state: Feed = {}

    def step(feed: Feed) -> Feed:
        results = run(state | feed)
        state.update({name: results.pop(output) for name, output in carry.items()})
        return results

    return step if carry else run


def doppio() -> Load:
    from doppio import Session

    return lambda path, carry: Session(path, threads=THREADS, carry=carry).run


def onnx_runtime() -> Load:
    import onnxruntime

    def load(path: str, carry: dict[str, str]) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = THREADS, 3
        session = onnxruntime.InferenceSession(path, options)
        names = [y.name for y in session.get_outputs()]
        return carrying(lambda feed: dict(zip(names, session.run(None, feed))), carry)

    return load


def openvino() -> Load:
    # Without this module it does not report its use.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    from openvino import Core

    def load(path: str, carry: dict[str, str]) -> Run:
        settings = {
            "INFERENCE_NUM_THREADS": THREADS,
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "ENABLE_HYPER_THREADING": True,
        }
        model = Core().compile_model(path, "CPU", settings)
        request = model.create_infer_request()
        # An output also has the names of the values that were merged into it.
        names = [
            min(y.names, key=lambda name: (name[0] == "/", len(name)))
            for y in model.outputs
        ]

        def run(feed: Feed) -> Feed:
            return dict(zip(names, request.infer(feed, share_inputs=True).to_tuple()))

        return carrying(run, carry)

    return load


ENGINES = {"Doppio": doppio, "ONNX Runtime": onnx_runtime, "OpenVINO": openvino}


def median_over(run: Run, feeds: list[Feed]) -> tuple[float, Feed]:
    """With the last call's results."""
    times, results = [], {}
    for feed in feeds:
        start = time.perf_counter()
        results = run(feed)
        times.append(time.perf_counter() - start)
    return statistics.median(times), results


def steady(run: Run, feed: Feed) -> tuple[float, Feed]:
    """The same inputs, for about a second."""
    rough, _ = median_over(run, 3 * [feed])
    return median_over(run, max(3, round(1 / rough)) * [feed])


def lengths(run: Run, feed: Feed) -> tuple[float, Feed]:
    """Forty requests, each of a length not seen before."""
    order = np.random.default_rng(0).permutation(40) + 8
    return median_over(
        run, [{name: x[:, :n].copy() for name, x in feed.items()} for n in order]
    )


def decode(run: Run, feed: Feed) -> tuple[float, Feed]:
    """The prompt once more, a token at a time, so that every engine does the same work."""
    prompt = feed["input_ids"][0]
    steps: list[Feed] = [
        {
            "input_ids": np.array([[token]]),
            "position_ids": np.array([[position]]),
            "attention_mask": np.ones((1, position + 1), np.int64),
        }
        for position, token in enumerate(prompt, len(prompt))
    ]
    return median_over(run, steps)


def stream(run: Run, feed: Feed) -> tuple[float, Feed]:
    """One frame at a time, with the state carried on."""
    frame = {name: x for name, x in feed.items() if name != "state"}
    return median_over(run, 2000 * [frame])


WORKS = {"steady": steady, "lengths": lengths, "decode": decode, "stream": stream}


def resident_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(x.split()[1]) for x in lines if x.startswith(field)) * 1024


def main(engine: str, folder: str, work: str, results_path: str) -> None:
    feed = dict(np.load(Path(folder, "a.npz")))
    cache = [name for name in feed if name.startswith("past_key_values")]
    carry = {
        "decode": {name: name.replace("past_key_values", "present") for name in cache},
        "stream": {"state": "stateN"},
    }.get(work, {})
    load = ENGINES[engine]()
    before, start = resident_bytes("VmRSS"), time.perf_counter()
    run = load(str(Path(folder, "model.onnx")), carry)
    run(feed)
    first = time.perf_counter() - start
    seconds, results = WORKS[work](run, feed)
    peak = resident_bytes("VmHWM") - before
    print(json.dumps({"seconds": seconds, "first": first, "memory": peak}))
    np.savez(results_path, **results)


if __name__ == "__main__":
    main(*sys.argv[1:])
