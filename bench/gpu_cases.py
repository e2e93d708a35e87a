"""The rows of gpu.py: each is a net, its data, and the same work for PyTorch."""

import re
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cases import Case, cholesky, contraction, gradient, normal, operator
from nets import Array
from torch.nn import functional

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
SQUARES = "4x4 16x16 101x101 256x256 1024x1024 2048x2048 513x2x2 513x8x8 4096x32x32 513x64x64 513x256x256"
CONTRACTIONS = "20x20x20x20 4096x8x32x8 256x64x64x64"


class Doppio:
    """The program, at work in one folder."""

    def __init__(self, command: list[str], folder: Path) -> None:
        self.command, self.folder = command, folder

    def __call__(self, *arguments: object) -> str:
        command = [*self.command, *map(str, arguments)]
        return subprocess.check_output(command, text=True, cwd=self.folder)

    def load(self, name: str) -> dict[str, Any]:
        return dict(np.load(self.folder / name))


def training_pass(
    doppio: Doppio,
    model: Path,
    loss: Callable[..., Any],
    data: dict[str, Array],
    weights: dict[str, Array],
) -> Case:
    """The gradients of a loss. The weights are inputs, since training changes them."""
    net = doppio("grad", model, "--of", "loss", "--wrt", ",".join(weights))

    def formula(_: Any, *tensors: Any) -> Any:
        leaves = [tensor.requires_grad_() for tensor in tensors[len(data) :]]
        slopes = torch.autograd.grad(loss(*tensors[: len(data)], leaves), leaves)
        return {f"{name}_grad": slope for name, slope in zip(weights, slopes)}

    return Case(net, 0, formula, data | weights)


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


def example(loss: Callable[..., Any], batch: int, doppio: Doppio) -> Case:
    """A training pass of the example that has the loss's name."""
    folder = EXAMPLES / loss.__name__
    names = re.findall(r'output: "(\w+)"', (folder / "init.pbtxt").read_text())
    init = [folder / "init.pbtxt", "--device", "cpu", "--fetch", ",".join(names)]
    doppio("run", *init, "--output", "init.npz")
    made = doppio.load("init.npz")
    images = (normal("float32", batch, 28, 28) * 40 + 128).clip(0, 255)
    return training_pass(
        doppio,
        folder / "model.pbtxt",
        lambda x, labels, w: loss(x * 0.003921569, labels, w),
        {
            "images": images.astype("uint8"),
            "labels": (np.arange(batch) % 10).astype("uint8"),
        },
        {name: made[name] for name in names},
    )


WIDTH, HEADS, LAYERS, WORDS = 384, 12, 6, 30522


def encoder(tokens: Any, mask: Any, weights: list[Any]) -> Any:
    """MiniLM's layers, and the mean of the states."""
    w = iter(weights)

    def dense(x: Any) -> Any:
        return functional.linear(x, next(w), next(w))

    def normalize(x: Any) -> Any:
        return functional.layer_norm(x, [WIDTH], next(w), next(w), 1e-12)

    x = normalize(functional.embedding(tokens, next(w)) + next(w))
    padding = (mask[:, None, None, :] - 1) * 1e4
    for _ in range(LAYERS):
        q, k, v = (dense(x).unflatten(2, (HEADS, -1)).transpose(1, 2) for _ in "qkv")
        seen = functional.scaled_dot_product_attention(q, k, v, padding)
        x = normalize(x + dense(seen.transpose(1, 2).flatten(2)))
        x = normalize(x + dense(functional.gelu(dense(x))))
    return x.mean(1)


def minilm(batch: int, length: int, trains: bool, doppio: Doppio) -> Case:
    """With drawn weights, since a GPU machine may reach no model hub."""
    random = np.random.default_rng(0)
    norm = [(WIDTH,), (WIDTH,)]
    square = [(WIDTH, WIDTH), (WIDTH,)]
    wide = [(4 * WIDTH, WIDTH), (4 * WIDTH,), (WIDTH, 4 * WIDTH), (WIDTH,)]
    layer = [*(4 * square), *norm, *wide, *norm]
    shapes = [(WORDS, WIDTH), (length, WIDTH), *norm, *(LAYERS * layer)]
    weights = {
        f"w{i}": random.standard_normal(shape, "float32")
        * (0.05 if len(shape) == 2 else 0.5)
        for i, shape in enumerate(shapes)
    }
    mask = np.ones((batch, length), "float32")
    mask[1::2, length // 2 :] = 0
    data = {"tokens": random.integers(0, WORDS, (batch, length)), "mask": mask}

    def result(tokens: Any, mask: Any, w: list[Any]) -> Any:
        y = encoder(tokens, mask, w)
        return functional.cross_entropy(y, tokens[:, 0] % WIDTH) if trains else y

    def forward(_: Any, tokens: Any, mask: Any, *w: Any) -> Any:
        return result(tokens, mask, list(w))

    inputs = data | weights
    torch.onnx.export(
        type("MiniLM", (torch.nn.Module,), {"forward": forward})(),
        tuple(map(torch.from_numpy, inputs.values())),
        doppio.folder / "minilm.onnx",
        input_names=list(inputs),
        output_names=["loss" if trains else "y"],
        dynamo=False,
    )
    model = doppio.folder / "minilm.pbtxt"
    doppio("convert", "minilm.onnx", "--output", model)
    if trains:
        return training_pass(doppio, model, result, data, weights)
    return Case(model.read_text(), 0, forward, inputs)


RECURRENCE = """
op { type: "Scan" input: ["h", "x"] output: "Y" arg { name: "num_carried" i: 1 }
  arg { name: "body" n { external_input: ["h", "row"] external_output: "h"
    op { type: "MatMul" input: ["h", "R"] output: "h" }
    op { type: "Add" input: ["h", "row"] output: "h" }
    op { type: "Tanh" input: "h" output: "h" } } } }"""


def scan(steps: int, batch: int, width: int) -> Case:
    def formula(_: Any, h: Any, x: Any, r: Any) -> Any:
        for row in x:
            h = torch.addmm(row, h, r).tanh()
        return h

    inputs = {
        "h": normal("float32", batch, width),
        "x": normal("float32", steps, batch, width),
        "R": normal("float32", width, width) / width,
    }
    return Case(RECURRENCE, 0, formula, inputs)


def lstm(steps: int, batch: int, width: int) -> Case:
    """PyTorch orders the gates i, f, g, o, and ONNX i, o, f, g."""
    x = normal("float32", steps, batch, width)
    w, r = normal("float32", 2, 1, 4 * width, width) / width
    layer = torch.nn.LSTM(width, width, bias=False).requires_grad_(False)
    for theirs, ours in zip(layer.parameters(), (w, r)):
        theirs.view(4, -1)[:] = torch.from_numpy(ours).view(4, -1)[[0, 2, 3, 1]]

    def formula(_: Any, x: Any, *unused: Any) -> Any:
        if layer.weight_ih_l0.device != x.device:
            layer.to(x.device)
        return layer(x)[0]

    return Case(operator("LSTM", ["X", "W", "R"]), 0, formula, {"X": x, "W": w, "R": r})


def one_pass(net: str, formula: Callable[[Any], Any]) -> Case:
    """An operator that is bound by reading 64 MB."""
    return Case(net, 0, lambda _, x: formula(x), {"X": normal("float32", 4096, 4096)})


def rows() -> Iterator[tuple[str, Callable[[Doppio], Case]]]:
    def plain(make: Callable[..., Case], *given: Any) -> Callable[[Doppio], Case]:
        return lambda _: make(*given)

    table: list[tuple[str, Callable[..., Case], str]] = [
        ("Cholesky", cholesky, SQUARES),
        ("CholeskyGradient", gradient, SQUARES),
        ("TTContraction", contraction, CONTRACTIONS),
    ]
    for name, make, shapes in table:
        for shape in shapes.split():
            yield f"{name} {shape}", plain(make, "float32", *map(int, shape.split("x")))
    passes: list[tuple[str, dict[str, int], Callable[[Any], Any]]] = [
        ("Gelu", {}, functional.gelu),
        ("Transpose", {}, lambda x: x.T.contiguous()),
        ("Softmax", {}, lambda x: x.softmax(1)),
        ("ReduceFrontSum", {}, lambda x: x.sum(0)),
        ("ReduceBackSum", {}, lambda x: x.sum(1)),
        ("ArgMax", {"axis": 1}, lambda x: x.argmax(1)),
    ]
    for name, arguments, formula in passes:
        net = operator(name, ["X"], None, **arguments)
        yield f"{name} 4096x4096", plain(one_pass, net, formula)
    yield "Scan of 100 recurrent steps, 32x128", plain(scan, 100, 32, 128)
    yield "LSTM of 100 steps, 32x256", plain(lstm, 100, 32, 256)
    for loss, batch in (
        (classifier, 64),
        (lenet, 64),
        (autoencoder, 11),
        (autoencoder, 1000),
    ):
        yield (
            f"Training pass of {loss.__name__}, batch {batch}",
            partial(example, loss, batch),
        )
    for batch in 1, 32:
        yield f"MiniLM, {batch}x128 tokens", partial(minilm, batch, 128, False)
    yield "Training pass of MiniLM, 8x128 tokens", partial(minilm, 8, 128, True)
