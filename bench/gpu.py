"""Times Doppio beside PyTorch on one GPU. It fails if their results differ."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cases import Case, cholesky, contraction, gradient, normal
from compare import duration
from peers import PyTorch, median_seconds
from torch.nn import functional

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
SQUARES = "4x4 10x10 16x16 101x101 256x256 1000x1000 1024x1024 2048x2048 513x2x2 513x8x8 513x256x256 4x513x2x2"
CONTRACTIONS = "20x20x20x20 13x7x19x5 4096x8x32x8 256x64x64x64"


class Doppio:
    def __init__(self, command: list[str], folder: Path) -> None:
        self.command, self.folder = command, folder

    def __call__(self, *arguments: object) -> str:
        command = [*self.command, *map(str, arguments)]
        return subprocess.check_output(command, text=True, cwd=self.folder)

    def load(self, name: str) -> dict[str, Any]:
        return dict(np.load(self.folder / name))


def classifier(x: Any, labels: Any, w: list[Any]) -> Any:
    hidden = functional.linear(x.flatten(1), w[0], w[1]).relu()
    return functional.cross_entropy(
        functional.linear(hidden, w[2], w[3]), labels.long()
    )


def lenet(x: Any, labels: Any, w: list[Any]) -> Any:
    x = x.unsqueeze(1)
    for i in 0, 2:
        x = functional.max_pool2d(functional.conv2d(x, w[i], w[i + 1]), 2).relu()
    return classifier(x, labels, w[4:])


def autoencoder(x: Any, _: Any, w: list[Any]) -> Any:
    h = x = x.flatten(1)
    for layer in range(8):
        h = torch.addmm(w[2 * layer + 1], h, w[2 * layer])
        h = h if layer % 4 == 3 else h.tanh()
    return functional.binary_cross_entropy_with_logits(h, x) * 784


def training_pass(doppio: Doppio, loss: Callable[..., Any], batch: int) -> Case:
    """The gradients of an example's loss. Its weights are inputs, which change in training."""
    example = EXAMPLES / loss.__name__
    init = example / "init.pbtxt"
    names = re.findall(r'output: "(\w+)"', init.read_text())
    doppio("run", init, "--fetch", ",".join(names), "--output", "init.npz")
    made = doppio.load("init.npz")
    net = doppio(
        "grad", example / "model.pbtxt", "--of", "loss", "--wrt", ",".join(names)
    )
    inputs = {
        "images": (normal("float32", batch, 28, 28) * 40 + 128)
        .clip(0, 255)
        .astype("uint8"),
        "labels": (np.arange(batch) % 10).astype("uint8"),
        **{name: made[name] for name in names},
    }

    def formula(_: Any, images: Any, labels: Any, *weights: Any) -> Any:
        leaves = [weight.requires_grad_() for weight in weights]
        slopes = torch.autograd.grad(loss(images * 0.003921569, labels, leaves), leaves)
        return {f"{name}_grad": slope for name, slope in zip(names, slopes)}

    return Case(net, 0, formula, inputs)


def rows(doppio: Doppio) -> Iterator[tuple[str, Callable[[], Case]]]:
    table: list[tuple[str, Callable[..., Case], str]] = [
        ("Cholesky", cholesky, SQUARES),
        ("CholeskyGradient", gradient, SQUARES),
        ("TTContraction", contraction, CONTRACTIONS),
    ]
    for name, make, shapes in table:
        for shape in shapes.split():
            yield (
                f"{name} {shape}",
                partial(make, "float32", *map(int, shape.split("x"))),
            )
    for loss, batch in (
        (classifier, 64),
        (lenet, 64),
        (autoencoder, 11),
        (autoencoder, 1000),
    ):
        yield (
            f"Training pass of {loss.__name__}, batch {batch}",
            partial(training_pass, doppio, loss, batch),
        )


def measure(doppio: Doppio, case: Case, device: str) -> tuple[float, float, bool]:
    """Our seconds, PyTorch's, and whether the results agree."""
    formula, peer = case.formula, PyTorch()
    assert formula
    tensors = [torch.from_numpy(array).to(device) for array in case.arrays]

    def call() -> Any:
        result = formula(peer, *tensors)
        if device == "cuda":
            torch.cuda.synchronize()
        return result

    (doppio.folder / "net.pbtxt").write_text(case.net)
    np.savez(doppio.folder / "x.npz", allow_pickle=False, **case.inputs)
    operands = ["net.pbtxt", "--input", "x.npz", "--device", device]
    theirs = call()
    if isinstance(theirs, dict):
        operands += ["--fetch", ",".join(theirs)]
    doppio("run", *operands, "--output", "y.npz")
    ours = doppio.load("y.npz")
    if not isinstance(theirs, dict):
        (name,) = ours
        theirs = {name: theirs}
    agree = all(
        np.linalg.norm(ours[name].ravel() - value.cpu().numpy().ravel())
        <= 1000 * np.finfo("float32").eps * float(value.norm())
        for name, value in theirs.items()
    )
    seconds = json.loads(doppio("bench", *operands, "--json"))["median_ns"] * 1e-9
    return seconds, median_seconds(call), agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument(
        "--rows",
        default="",
        help="time only rows whose names hold one of these, as in 8x8,lenet",
    )
    parser.add_argument("command", nargs="+", help="what starts doppio")
    options = parser.parse_args()
    # PyTorch convolves in TF32 unless told otherwise.
    torch.backends.cudnn.allow_tf32 = False
    print(f"PyTorch {torch.__version__} on {options.device}, in float32\n")
    print("| Work | Doppio | PyTorch | Lead |\n|---|--:|--:|--:|")
    differing = []
    with tempfile.TemporaryDirectory() as folder:
        doppio = Doppio(options.command, Path(folder))
        for row, make in rows(doppio):
            if not any(word in row for word in options.rows.split(",")):
                continue
            ours, theirs, agree = measure(doppio, make(), options.device)
            print(
                f"| {row} | {duration(ours)} | {duration(theirs)} | {theirs / ours:.1f} |",
                flush=True,
            )
            if not agree:
                differing.append(row)
    if differing:
        sys.exit(f"Doppio and PyTorch disagree in: {'; '.join(differing)}")


if __name__ == "__main__":
    main()
