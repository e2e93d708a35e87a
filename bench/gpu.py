"""Times Doppio beside PyTorch on one GPU. It fails if their results differ."""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cases import Case
from compare import duration
from gpu_cases import Doppio, rows
from peers import PyTorch, median_seconds


class Contest:
    """One row. Both sides have their inputs on the device, and wait for the result."""

    def __init__(self, doppio: Doppio, case: Case, device: str) -> None:
        self.doppio, self.case, self.device = doppio, case, device
        self.tensors = [torch.from_numpy(array).to(device) for array in case.arrays]
        self.peer = PyTorch()
        self.theirs = self.call()
        (doppio.folder / "net.pbtxt").write_text(case.net)
        np.savez(doppio.folder / "x.npz", allow_pickle=False, **case.inputs)
        self.operands = ["net.pbtxt", "--input", "x.npz", "--device", device]
        if isinstance(self.theirs, dict):
            self.operands += ["--fetch", ",".join(self.theirs)]

    def call(self) -> Any:
        assert self.case.formula
        return self.case.formula(self.peer, *self.tensors)

    def agrees(self) -> bool:
        self.doppio("run", *self.operands, "--output", "y.npz")
        ours, theirs = self.doppio.load("y.npz"), self.theirs
        if not isinstance(theirs, dict):
            (name,) = ours
            theirs = {name: theirs}
        expected = {name: x.cpu().numpy().ravel() for name, x in theirs.items()}
        largest = max(float(np.linalg.norm(x)) for x in expected.values())
        # A gradient that is zero in theory, as that of a key's bias, is all rounding.
        return all(
            np.linalg.norm(ours[name].ravel() - x)
            <= np.finfo("float32").eps * max(1000 * float(np.linalg.norm(x)), largest)
            for name, x in expected.items()
        )

    def our_seconds(self) -> float:
        timing = json.loads(self.doppio("bench", *self.operands, "--json"))
        return float(timing["median_ns"]) * 1e-9

    def their_seconds(self) -> float:
        if self.device != "cuda":
            return median_seconds(self.call)
        return median_seconds(lambda: (self.call(), torch.cuda.synchronize()))

    def their_seconds_as_a_graph(self) -> float:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.call()
        return median_seconds(lambda: (graph.replay(), torch.cuda.synchronize()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument(
        "--rows",
        default="",
        help="time only rows whose names hold one of these, as in 8x8,lenet",
    )
    parser.add_argument("--keep", type=Path, help="a new folder for each row's files")
    parser.add_argument("command", nargs="+", help="what starts doppio")
    options = parser.parse_args()
    # PyTorch convolves in TF32 unless told otherwise.
    torch.backends.cudnn.allow_tf32 = False
    print(f"PyTorch {torch.__version__} on {options.device}, in float32\n")
    print("| Work | Doppio | PyTorch | Lead | PyTorch's graph | Lead |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        contests = {}
        for row, make in rows():
            if any(word in row for word in options.rows.split(",")):
                folder = (options.keep or Path(scratch)).resolve() / row
                folder.mkdir(parents=True)
                doppio = Doppio(options.command, folder)
                contests[row] = Contest(doppio, make(doppio), options.device)
        with ThreadPoolExecutor(8) as pool:
            agree = list(pool.map(Contest.agrees, contests.values()))
        for row, contest in contests.items():
            ours, theirs = contest.our_seconds(), [contest.their_seconds()]
            # Its Cholesky waits for the GPU to raise errors, so it cannot be recorded.
            if options.device == "cuda" and not row.startswith("Cholesky "):
                theirs.append(contest.their_seconds_as_a_graph())
            cells = [f"{duration(time)} | {time / ours:.1f}" for time in theirs]
            cells += ["|"] * (2 - len(cells))
            print(f"| {row} | {duration(ours)} | {' | '.join(cells)} |", flush=True)
    if differing := [row for row, same in zip(contests, agree) if not same]:
        sys.exit(f"Doppio and PyTorch disagree in: {'; '.join(differing)}")


if __name__ == "__main__":
    main()
