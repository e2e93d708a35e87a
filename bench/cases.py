"""The rows of the benchmark: each is a net, its data, and the same work for the peers."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import nets
import numpy as np
from nets import Array, Net

COMPOSITES = Path(__file__).resolve().parent.parent / "examples/cholesky_gradients"

# Gets a peer (see peers.py), then the inputs and the parameters.
Formula = Callable[..., Any]


@dataclass
class Case:
    net: str
    operations: float  # The least that the result takes; a multiply-add is two.
    formula: Formula | None
    inputs: dict[str, Array]
    parameters: dict[str, Array] = field(default_factory=dict)
    steps: list[nets.Step] = field(default_factory=list)  # If ONNX can say them.
    # If any, the work is the gradients of Y for these, and the first is compared.
    trained: list[str] = field(default_factory=list)
    eigen: str = ""  # The operator, if eigen.cc has it.
    # Outputs beside Y. With any, a peer gives Y first, and its signs may differ.
    others: list[str] = field(default_factory=list)

    @property
    def arrays(self) -> list[Array]:
        return [*self.inputs.values(), *self.parameters.values()]


def operator(
    kind: str, inputs: list[str], outputs: list[str] | None = None, /, **arguments: int
) -> str:
    rest = " ".join(
        f'arg {{ name: "{name}" i: {value} }}' for name, value in arguments.items()
    )
    return f'op {{ type: "{kind}" input: {inputs} output: {outputs or ["Y"]} {rest} }}'


def normal(dtype: str, *shape: int) -> Array:
    random = np.random.default_rng(shape)
    parts = [1, 1j] if dtype.startswith("complex") else [1]
    return np.asarray(sum(p * random.standard_normal(shape) for p in parts), dtype)


def covariance(dtype: str, *shape: int) -> Array:
    samples = normal(dtype, *shape[:-1], 2 * shape[-1] + 8)
    return np.asarray(samples @ samples.mT.conj() / samples.shape[-1])


def cubes(shape: tuple[int, ...]) -> float:
    return math.prod(shape) * shape[-1]


def cholesky(dtype: str, *shape: int) -> Case:
    inputs = {"A": covariance(dtype, *shape)}
    return Case(
        operator("Cholesky", ["A"]),
        cubes(shape) / 3,
        lambda p, a: p.cholesky(a),
        inputs,
        eigen="Cholesky",
    )


def gradient(dtype: str, *shape: int, composite: str = "") -> Case:
    def formula(p: Any, factor: Any, slope: Any) -> Any:
        product = factor.mT @ slope
        s = p.solve(factor.mT, (p.tril(product) + p.tril(product, -1)) / 4, lower=False)
        s = p.solve(factor.mT, s.mT, lower=False)
        return s + s.mT

    net = (COMPOSITES / f"{composite or 'one_operator'}.pbtxt").read_text()
    inputs = {
        "L": np.linalg.cholesky(covariance(dtype, *shape)),
        "dL": np.tril(normal(dtype, *shape)),
    }
    if composite:
        return Case(net, 2 * cubes(shape) / 3, None, inputs)
    return Case(net, 2 * cubes(shape) / 3, formula, inputs, eigen="CholeskyGradient")


def solve(dtype: str, *shape: int) -> Case:
    *batch, n, _ = shape
    inputs = {
        "L": np.linalg.cholesky(covariance(dtype, *batch, n, n)),
        "B": normal(dtype, *shape),
    }
    net = operator("TriangularSolve", ["L", "B"])
    return Case(
        net,
        math.prod(shape) * n,
        lambda p, a, b: p.solve(a, b, lower=True),
        inputs,
        eigen="TriangularSolve" if shape[-1] == 1 else "",
    )


def general_solve(dtype: str, *shape: int) -> Case:
    *batch, n, m = shape
    inputs = {"A": covariance(dtype, *batch, n, n), "B": normal(dtype, *shape)}
    net, operations = (
        operator("MatrixSolve", ["A", "B"]),
        math.prod(batch) * n * n * (2 * n / 3 + 2 * m),
    )
    return Case(
        net,
        operations,
        lambda p, a, b: p.general_solve(a, b),
        inputs,
        eigen="MatrixSolve" if m == 1 else "",
    )


def eigh(dtype: str, *shape: int) -> Case:
    return Case(
        operator("Eigh", ["A"], ["Y", "V"]),
        (4 / 3 + 2) * cubes(shape),  # The reduction, and undoing it.
        lambda p, a: p.linalg.eigh(a),
        {"A": covariance(dtype, *shape)},
        others=["V"],
    )


def svd(dtype: str, *shape: int) -> Case:
    def formula(p: Any, a: Any) -> Any:
        u, s, vh = p.linalg.svd(a, full_matrices=False)
        return s, u, vh

    net = operator("SVD", ["A"], ["U", "Y", "Vh"])
    inputs = {"A": normal(dtype, *shape)}
    return Case(net, (8 / 3 + 4) * cubes(shape), formula, inputs, others=["U", "Vh"])


def qr(dtype: str, *shape: int) -> Case:
    return Case(
        operator("QR", ["A"], ["Q", "Y"]),
        4 * cubes(shape) * (1 - shape[-1] / shape[-2] / 3),
        lambda p, a: tuple(p.linalg.qr(a))[::-1],
        {"A": normal(dtype, *shape)},
        others=["Q"],
    )


def least_squares(dtype: str, *shape: int) -> Case:
    return Case(
        operator("LeastSquares", ["A", "B"]),
        2 * cubes(shape) * (1 - shape[-1] / shape[-2] / 3),
        lambda p, a, b: p.least_squares(a, b),
        {"A": normal(dtype, *shape), "B": normal(dtype, *shape[:-1], 1)},
    )


def determinant(dtype: str, *shape: int) -> Case:
    return Case(
        operator("SLogDet", ["A"], ["sign", "Y"]),
        2 * cubes(shape) / 3,
        lambda p, a: tuple(p.linalg.slogdet(a))[::-1],
        {"A": covariance(dtype, *shape)},
        others=["sign"],
    )


def exponential(dtype: str, *shape: int) -> Case:
    return Case(
        operator("MatrixExp", ["A"]),
        10 * cubes(shape),  # Five products, before any squaring.
        lambda p, a: p.exponential(a),
        {"A": normal(dtype, *shape) / math.sqrt(shape[-1])},
    )


def update(dtype: str, *shape: int) -> Case:
    inputs = {
        "L": np.linalg.cholesky(covariance(dtype, *shape)),
        "X": normal(dtype, *shape[:-1], 1),
    }
    return Case(
        operator("CholeskyUpdate", ["L", "X"]),
        3 * math.prod(shape),
        lambda p, a, x: p.cholesky(a @ a.mT + x @ x.mT),
        inputs,
    )


def gram(dtype: str, m: int, n: int) -> Case:
    return Case(
        operator("Gram", ["X"]),
        m * n * n,
        lambda _, x: x.mT @ x,
        {"X": normal(dtype, m, n)},
    )


def contraction(dtype: str, d: int, k: int, m: int, n: int) -> Case:
    net = operator("TTContraction", ["A", "B"], K=k, M=m, N=n)
    inputs = {"A": normal(dtype, k, m), "B": normal(dtype, d, k, n)}
    return Case(net, 2 * d * k * m * n, lambda _, a, b: a.mT @ b, inputs)


def dense(dtype: str, m: int, k: int, n: int) -> Case:
    net = operator("Dense", ["X", "W"])
    return Case(
        net,
        2 * m * k * n,
        lambda _, x, w: x @ w,
        {"X": normal(dtype, m, k)},
        {"W": normal(dtype, k, n)},
    )


def whole(make: Callable[..., Net], _: str, *sizes: int, train: bool = False) -> Case:
    net = make(*sizes)
    net.steps[-1].outputs[-1] = "Y"
    text = "\n".join(
        operator(step.type, step.inputs, step.outputs, **step.arguments)
        for step in net.steps
    )

    def forward(p: Any, *arrays: Any) -> Any:
        values = dict(zip([*net.inputs, *net.weights], arrays))
        for step in net.steps:
            operands = [values[name] for name in step.inputs]
            values[step.outputs[-1]] = p.layers[step.type](*operands, **step.arguments)
        return values["Y"]

    def gradients(p: Any, *arrays: Any) -> Any:
        data, weights = arrays[: len(net.inputs)], arrays[len(net.inputs) :]
        return p.gradients(partial(forward, p, *data), weights)

    products = 2 * sum(net.multiply_adds)
    if not train:
        return Case(text, products, forward, net.inputs, net.weights, net.steps)
    # Weights in training are new on every run, and the data needs no gradient.
    operations = 3 * products - 2 * net.multiply_adds[0]
    arrays = net.inputs | net.weights
    return Case(text, operations, gradients, arrays, trained=list(net.weights))


def emptied(make: "partial[Case]") -> Case:
    """The same calls with next to no arithmetic. For a net of fixed widths, one tiny layer."""
    if make.func is whole and make.args[0] is not nets.perceptron:
        return whole(nets.perceptron, "", 2, 2, 2)
    sizes = [min(x, 2) if isinstance(x, int) else x for x in make.args]
    return make.func(*sizes, **make.keywords)


def rows() -> Iterator[tuple[str, "partial[Case]"]]:
    squares = "4x4 50x50 256x256 700x700 2048x2048 513x3x3 513x8x8 513x24x24 64x256x256"
    decomposed = "4096x3x3 512x12x12 30x30 600x600", "4096x3x3 600x600", "256x256"
    # Each has a name, a maker, and sizes in float32, float64 and perhaps complex64.
    table: list[tuple[str, Callable[..., Case], *tuple[str, ...]]] = [
        ("ResNet-50, batch", partial(whole, nets.resnet50), "1", ""),
        (
            "Perceptron",
            partial(whole, nets.perceptron),
            "1x32x64x64x2 33x42x80x40x1",
            "",
        ),
        *[
            (f"Training {name}, batch", partial(whole, make, train=True), batches, "")
            for name, make, batches in [
                ("the classifier", nets.classifier, "64"),
                ("the autoencoder", nets.autoencoder, "11 1000"),
                ("LeNet", nets.lenet, "64"),
            ]
        ],
        ("Cholesky", cholesky, squares, "513x6x6 700x700", "513x8x8 700x700"),
        ("CholeskyGradient", gradient, squares, "513x6x6 700x700"),
        *[
            (
                f"CholeskyGradient by {net.replace('_', ' ')}",
                partial(gradient, composite=net),
                "700x700 513x8x8",
                "",
            )
            for net in ["triangular_solves", "triangular_inverse", "general_inverse"]
        ],
        ("TriangularSolve", solve, "700x700 700x1 513x8x1", "700x700"),
        ("MatrixSolve", general_solve, "700x1 513x6x1", "", "700x1 256x24x1 256x40x1"),
        ("Eigh", eigh, *decomposed),
        ("SVD", svd, *decomposed),
        ("QR", qr, f"{decomposed[0]} 4000x200", *decomposed[1:]),
        ("LeastSquares", least_squares, "4096x6x4 4000x200 100000x8"),
        ("SLogDet", determinant, "4096x4x4 600x600"),
        ("MatrixExp", exponential, "4096x4x4 256x256"),
        ("CholeskyUpdate", update, "4096x6x6 600x600"),
        ("Gram", gram, "1000x784", ""),
        (
            "TTContraction",
            contraction,
            "20x20x20x20 4096x8x32x8 256x64x64x64",
            "4096x8x32x8",
        ),
        (
            "Dense",
            dense,
            "1x784x1000 11x784x1000 64x784x256 1024x1024x1024",
            "1024x1024x1024",
        ),
    ]
    for name, make, *sizes in table:
        for dtype, shapes in zip(["float32", "float64", "complex64"], sizes):
            for shape in shapes.split():
                note = "" if dtype == "float32" else f", {dtype}"
                yield (
                    f"{name} {shape}{note}",
                    partial(make, dtype, *map(int, shape.split("x"))),
                )
