"""Whole nets, as lists of steps that Doppio and each peer translate."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass
class Step:
    type: str
    inputs: list[str]
    outputs: list[str]  # Only the last is read.
    arguments: dict[str, int]


@dataclass
class Net:
    inputs: dict[str, Array] = field(default_factory=dict)
    weights: dict[str, Array] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    multiply_adds: list[int] = field(default_factory=list)  # For each layer.
    random: np.random.Generator = field(
        default_factory=lambda: np.random.default_rng(1)
    )

    def input(self, name: str, value: Array) -> str:
        self.inputs[name], self.shapes[name] = value, value.shape
        return name

    def images(self, *shape: int) -> str:
        return self.input("X", self.random.standard_normal(shape, np.float32))

    def add(
        self, kind: str, *inputs: str, shape: tuple[int, ...] = (), **arguments: int
    ) -> str:
        name = f"{kind}{len(self.steps)}"
        self.steps.append(Step(kind, list(inputs), [name], arguments))
        self.shapes[name] = shape or self.shapes[inputs[0]]
        return name

    def layer(self, outputs: int, *each: int, uses: int) -> list[str]:
        """Makes the weights and the bias."""
        names = [f"{letter}{len(self.steps)}" for letter in "Wb"]
        for name, shape in zip(names, [(outputs, *each), (outputs,)]):
            values = self.random.standard_normal(shape, np.float32)
            self.weights[name] = values / math.sqrt(math.prod(each))
        self.multiply_adds.append(uses * outputs * math.prod(each))
        return names

    def dense(self, x: str, width: int) -> str:
        batch, *rest = self.shapes[x]
        weights = self.layer(width, math.prod(rest), uses=batch)
        return self.add("FC", x, *weights, shape=(batch, width))

    def window(
        self, kind: str, x: str, kernel: int, stride: int, pad: int, filters: int = 0
    ) -> str:
        batch, channels, side, _ = self.shapes[x]
        side = (side + 2 * pad - kernel) // stride + 1
        weights = (
            self.layer(filters, channels, kernel, kernel, uses=batch * side * side)
            if filters
            else []
        )
        shape = (batch, filters or channels, side, side)
        return self.add(
            kind, x, *weights, shape=shape, kernel=kernel, stride=stride, pad=pad
        )

    def conv(self, x: str, filters: int, kernel: int, stride: int = 1) -> str:
        return self.window("Conv", x, kernel, stride, kernel // 2, filters)

    def classify(self, x: str) -> None:
        batch, classes = self.shapes[x]
        labels = self.random.integers(classes, size=batch, dtype=np.int32)
        self.add("SoftmaxWithLoss", x, self.input("labels", labels))
        self.steps[-1].outputs.insert(0, "probabilities")


def perceptron(batch: int, *widths: int) -> Net:
    net = Net()
    x = net.dense(net.images(batch, widths[0]), widths[1])
    for width in widths[2:]:
        x = net.dense(net.add("Relu", x), width)
    return net


def classifier(batch: int) -> Net:
    net = perceptron(batch, 784, 256, 10)
    net.classify(net.steps[-1].outputs[-1])
    return net


def autoencoder(batch: int) -> Net:
    """Hinton and Salakhutdinov's, whose code and output are linear."""
    net = Net()
    x = data = net.images(batch, 784)
    for half in [(1000, 500, 250, 30), (250, 500, 1000, 784)]:
        x = net.dense(x, half[0])
        for width in half[1:]:
            x = net.dense(net.add("Tanh", x), width)
    net.add("AveragedLoss", net.add("SquaredL2Distance", x, data))
    return net


def lenet(batch: int) -> Net:
    net = Net()
    x = net.images(batch, 1, 28, 28)
    for filters in [20, 50]:
        x = net.window("MaxPool", net.window("Conv", x, 5, 1, 0, filters), 2, 2, 0)
    net.classify(net.dense(net.add("Relu", net.dense(x, 500)), 10))
    return net


def resnet50(batch: int) -> Net:
    """Its batch normalisation counts as folded into the weights."""
    net = Net()
    x = net.add("Relu", net.conv(net.images(batch, 3, 224, 224), 64, 7, 2))
    x = net.window("MaxPool", x, 3, 2, 1)
    for before, width in pairwise([0] + 3 * [64] + 4 * [128] + 6 * [256] + 3 * [512]):
        stride = 2 if 0 < before < width else 1
        y = net.add("Relu", net.conv(x, width, 1))
        y = net.add("Relu", net.conv(y, width, 3, stride))
        y = net.conv(y, 4 * width, 1)
        if before != width:
            x = net.conv(x, 4 * width, 1, stride)
        x = net.add("Relu", net.add("Add", x, y))
    net.dense(net.window("AveragePool", x, 7, 1, 0), 1000)
    return net
