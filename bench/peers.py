"""Times one peer, in a process of its own: peers.py PEER FOLDER ROW...

Prints as JSON each row's seconds, and the part of them that is the cost of calling the peer.
Leaves each result in FOLDER.
"""

import ctypes
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import engines
import numpy as np
from cases import Case, emptied, rows

Call = Callable[[], Any]


class PyTorch:
    def __init__(self) -> None:
        import torch

        self.torch, self.tril, self.cholesky = torch, torch.tril, torch.linalg.cholesky
        self.general_solve, self.linalg = torch.linalg.solve, torch.linalg
        self.exponential = torch.linalg.matrix_exp
        f = torch.nn.functional
        self.layers = {
            "FC": lambda x, w, b: f.linear(x.flatten(1), w, b),
            "Conv": lambda x, w, b, kernel, stride, pad: f.conv2d(x, w, b, stride, pad),
            "MaxPool": lambda x, kernel, stride, pad: f.max_pool2d(
                x, kernel, stride, pad
            ),
            "AveragePool": lambda x, kernel, stride, pad: f.avg_pool2d(
                x, kernel, stride, pad
            ),
            "Relu": torch.relu,
            "Tanh": torch.tanh,
            "Add": torch.add,
            "SoftmaxWithLoss": lambda x, labels: f.cross_entropy(x, labels.long()),
            "SquaredL2Distance": lambda x, y: (x - y).square().sum(1) / 2,
            "AveragedLoss": torch.mean,
        }

    def gradients(self, loss: Callable[..., Any], weights: Any) -> Any:
        return self.torch.autograd.grad(
            loss(*[w.requires_grad_() for w in weights]), weights
        )

    def least_squares(self, a: Any, b: Any) -> Any:
        return self.torch.linalg.lstsq(a, b, driver="gels").solution

    def solve(self, a: Any, b: Any, lower: bool) -> Any:
        return self.torch.linalg.solve_triangular(a, b, upper=not lower)

    def prepare(self, case: Case) -> Call | None:
        formula, tensors = (
            case.formula,
            [self.torch.from_numpy(array) for array in case.arrays],
        )
        return partial(formula, self, *tensors) if formula else None


class JAX:
    def __init__(self) -> None:
        import jax

        jax.config.update("jax_enable_x64", True)
        self.jax, self.tril = jax, jax.numpy.tril
        self.general_solve, self.linalg = jax.numpy.linalg.solve, jax.numpy.linalg
        self.exponential = jax.scipy.linalg.expm
        lax = jax.lax

        def pool(
            start: float, how: Any, x: Any, kernel: int, stride: int, pad: int
        ) -> Any:
            window, strides = (1, 1, kernel, kernel), (1, 1, stride, stride)
            pads = 2 * [(0, 0)] + 2 * [(pad, pad)]
            return lax.reduce_window(x, start, how, window, strides, pads)

        def conv(x: Any, w: Any, b: Any, kernel: int, stride: int, pad: int) -> Any:
            y = lax.conv_general_dilated(x, w, (stride, stride), 2 * [(pad, pad)])
            return y + b[:, None, None]

        def cross_entropy(x: Any, labels: Any) -> Any:
            return -jax.nn.log_softmax(x)[np.arange(len(x)), labels].mean()

        self.layers = {
            "FC": lambda x, w, b: x.reshape(len(x), -1) @ w.T + b,
            "Conv": conv,
            "MaxPool": partial(pool, -np.inf, lax.max),
            "AveragePool": lambda x, **a: pool(0.0, lax.add, x, **a) / a["kernel"] ** 2,
            "Relu": jax.nn.relu,
            "Tanh": lax.tanh,
            "Add": lax.add,
            "SoftmaxWithLoss": cross_entropy,
            "SquaredL2Distance": lambda x, y: ((x - y) ** 2).sum(1) / 2,
            "AveragedLoss": jax.numpy.mean,
        }

    def gradients(self, loss: Callable[..., Any], weights: Any) -> Any:
        return self.jax.grad(lambda each: loss(*each))(weights)

    def cholesky(self, a: Any) -> Any:
        return self.jax.lax.linalg.cholesky(a, symmetrize_input=False)

    def least_squares(self, a: Any, b: Any) -> Any:
        q, r = self.linalg.qr(a)
        return self.solve(r, q.mT @ b, lower=False)

    def solve(self, a: Any, b: Any, lower: bool) -> Any:
        return self.jax.lax.linalg.triangular_solve(a, b, left_side=True, lower=lower)

    def prepare(self, case: Case) -> Call | None:
        formula, arrays = case.formula, self.jax.device_put(case.arrays)
        if not formula:
            return None
        compiled = self.jax.jit(lambda *operands: formula(self, *operands))
        return lambda: self.jax.block_until_ready(compiled(*arrays))


def onnx_model(case: Case) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    nodes = []
    for step in case.steps:
        kind, inputs, given = step.type, step.inputs, step.arguments
        attributes: dict[str, Any] = {}
        if kind == "FC":
            flat = f"{inputs[0]} flat"
            nodes.append(helper.make_node("Flatten", inputs[:1], [flat]))
            kind, inputs, attributes = "Gemm", [flat, *inputs[1:]], {"transB": 1}
        elif given:
            attributes = {
                "kernel_shape": 2 * [given["kernel"]],
                "strides": 2 * [given["stride"]],
                "pads": 4 * [given["pad"]],
            }
        nodes.append(helper.make_node(kind, inputs, step.outputs, **attributes))
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("X", TensorProto.FLOAT, case.inputs["X"].shape)],
        [helper.make_tensor_value_info("Y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(w, name) for name, w in case.parameters.items()],
    )
    model = helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", 17)]
    )
    return bytes(model.SerializeToString())


class OnnxRuntime:
    def prepare(self, case: Case) -> Call | None:
        if not case.steps:
            return None
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
        session = onnxruntime.InferenceSession(onnx_model(case), options)
        return lambda: session.run(None, case.inputs)[0]


class OpenVino:
    def prepare(self, case: Case) -> Call | None:
        if not case.steps:
            return None
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            Path(file.name).write_bytes(onnx_model(case))
            run = engines.openvino()(file.name, {})
        return lambda: run(case.inputs)["Y"]


class Eigen:
    """For small matrices. A call repeats the work, so that Python's share is negligible."""

    LARGEST, REPEATS = 50, 200

    def prepare(self, case: Case) -> Call | None:
        a, b = case.arrays[0], case.arrays[-1]
        if not case.eigen or a.dtype.kind == "c" or a.shape[-1] > self.LARGEST:
            return None
        library = ctypes.CDLL(str(Path(__file__).parent / "../build/bench/eigen.so"))
        a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
        y, n = np.empty_like(b), a.shape[-1]

        def call() -> Any:
            library.RunEigen(
                case.eigen.encode(),
                a.dtype == np.float64,
                *map(ctypes.c_int64, [a.size // n**2, n, self.REPEATS]),
                *[ctypes.c_void_p(array.ctypes.data) for array in [a, b, y]],
            )
            return y

        return call


PEERS: dict[str, type[PyTorch | JAX | OnnxRuntime | OpenVino | Eigen]] = {
    "PyTorch": PyTorch,
    "JAX": JAX,
    "ONNX Runtime": OnnxRuntime,
    "OpenVINO": OpenVino,
    "Eigen": Eigen,
}


def median_seconds(call: Call) -> float:
    times: list[float] = []
    end = time.perf_counter() + 0.3
    while (start := time.perf_counter()) < end or len(times) < 3:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(name: str, folder: str, *wanted: str) -> None:
    peer, makers, seconds = PEERS[name](), dict(rows()), {}
    for row in wanted:
        if call := peer.prepare(case := makers[row]()):
            result = call()[0] if case.trained or case.others else call()
            np.save(f"{folder}/{name} {row}.npy", np.asarray(result))
            if isinstance(peer, Eigen):
                seconds[row] = median_seconds(call) / peer.REPEATS, 0.0
            else:
                idle = peer.prepare(emptied(makers[row]))
                seconds[row] = (
                    median_seconds(call),
                    median_seconds(idle) if idle else 0.0,
                )
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
