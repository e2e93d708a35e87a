"""Doppio as a backend of ONNX's. Only this module needs the package onnx.

The module is a backend itself, so `onnx.backend.test.BackendTest` takes either it or
its class `Backend`.
"""

import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.backend.base
from onnx import helper

import doppio

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(arrays) != len(names):
        raise doppio.Error(f"the inputs are {list(names)}, got {len(arrays)}")
    return dict(zip(names, arrays))


class BackendRep(onnx.backend.base.BackendRep):  # type: ignore[misc, unused-ignore]
    """A model that is ready to run. Threads take turns with it."""

    def __init__(self, model: onnx.ModelProto, device: str, threads: int) -> None:
        # A Session would run the inference form, whatever mode the model asks for.
        self._workspace = doppio.Workspace()
        net = self._workspace.load_bytes(model.SerializeToString())
        self._net = self._workspace.prepare(net, device=device.lower(), threads=threads)
        self._weights = set(self._workspace)
        self._turn = threading.Lock()
        graph = model.graph
        self._ports = [port.name for port in graph.input]
        self._stored = {tensor.name for tensor in graph.initializer}
        self._inputs = [name for name in self._ports if name not in self._stored]
        self._outputs = [port.name for port in graph.output]
        self._results: Any = onnx.backend.base.namedtupledict("Outputs", self._outputs)
        # Doppio hands these back as float32, since NumPy alone has no such type.
        self._narrow = {
            port.name
            for port in graph.output
            if port.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16
        }

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a list in the model's order, or a dict by name.

        The result can be indexed by position and by name.
        """
        given = dict(_by_name(self._inputs, inputs))
        if unknown := given.keys() - self._ports:
            raise doppio.Error(f"the inputs are {self._ports}, got {sorted(unknown)}")
        with self._turn:
            results = self._run(given)
        for name in self._narrow:
            bfloat16 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
            results[name] = results[name].astype(bfloat16)
        outputs: tuple[Any, ...] = self._results(*(results[y] for y in self._outputs))
        return outputs

    def _run(self, given: dict[str, Any]) -> dict[str, Any]:
        workspace = self._workspace
        # An initializer that is an input too is replaced for this run alone.
        defaults = {name: workspace[name] for name in self._stored & given.keys()}
        try:
            for name in defaults:
                workspace[name] = given.pop(name)
            self._net.run(given)
            return {
                name: workspace[name] if name in self._weights else workspace.pop(name)
                for name in set(self._outputs)
            }
        finally:
            for name, default in defaults.items():
                workspace[name] = default


class Backend(onnx.backend.base.Backend):  # type: ignore[misc, unused-ignore]
    """Devices are named as in ONNX: "CPU", "CUDA" or "CUDA:1"."""

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any
    ) -> BackendRep:
        """The option `threads` is 0 by default, for all cores."""
        return BackendRep(model, device, kwargs.get("threads", 0))

    @classmethod
    def is_compatible(
        cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any
    ) -> bool:
        """Whether `prepare` takes it. If not, that raises with the reasons."""
        try:
            cls.prepare(model, device, **kwargs)
        except doppio.Error:
            return False
        return True

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """The option `opset_version` is by default the last to change the operator."""
        given = _by_name([name for name in node.input if name], inputs)
        arrays = {name: np.asarray(value) for name, value in given.items()}
        ports = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in arrays.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        version = kwargs.get("opset_version") or _last_change(node)
        opsets = {"": onnx.defs.onnx_opset_version(), node.domain: version}
        model = helper.make_model(
            helper.make_graph([node], node.op_type, ports, results),
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        )
        typed = onnx.shape_inference.infer_shapes(model)
        return cls.prepare(typed, device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return _works(device.lower())


def _last_change(node: onnx.NodeProto) -> int:
    if not onnx.defs.has(node.op_type, node.domain):
        return 1 if node.domain else int(onnx.defs.onnx_opset_version())
    return int(onnx.defs.get_schema(node.op_type, node.domain).since_version)


@functools.cache
def _works(device: str) -> bool:
    """ONNX's runner asks once for each of its thousands of cases."""
    try:
        doppio.run_operator("Copy", [0.0], device=device)
    except doppio.Error:
        return False
    return True


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
