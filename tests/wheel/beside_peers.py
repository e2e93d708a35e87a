"""Uses Doppio, PyTorch, ONNX, ONNX Runtime and TensorFlow in one process.

Usage: beside_peers.py first|last local|global
"""

import importlib
import os
import sys

import numpy as np

place, scope = sys.argv[1:]
if scope == "global":
    sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
peers = ["torch", "onnx", "onnxruntime", "tensorflow"]
names = ["doppio", *peers] if place == "first" else [*peers, "doppio"]
modules = {name: importlib.import_module(name) for name in names}
doppio, torch, onnx, onnxruntime, tf = (modules[name] for name in ["doppio", *peers])

random = np.random.default_rng(0)
x, w = (random.standard_normal((n, 4), "float32") for n in [3, 4])

# The text form needs Protobuf's descriptors, and ONNX files need its messages.
net = doppio.Net.parse('op { type: "Dense" input: ["x", "w"] output: "y" }')
assert '"Dense"' in str(net)
workspace = doppio.Workspace()
workspace["w"] = w
model = doppio.export_onnx(workspace, net, inputs={"x": (None, 4)})
onnx.checker.check_model(onnx.load_from_string(model), full_check=True)
onnx.save(onnx.load_from_string(model), "model.onnx")

product = tf.function(lambda a, b: a @ b).get_concrete_function(x, w)
assert "MatMul" in str(product.graph.as_graph_def())
for y in [
    doppio.Session("model.onnx").run({"x": x})["y"],
    onnxruntime.InferenceSession(model).run(None, {"x": x})[0],
    torch.from_numpy(x) @ torch.from_numpy(w),
    product(tf.constant(x), tf.constant(w)),
]:
    np.testing.assert_allclose(y, x @ w, rtol=1e-5, atol=1e-6)

try:
    doppio.Net.parse("op { typo: 1 }")
except doppio.Error as error:
    assert "typo" in str(error)
else:
    raise AssertionError("a mistake in a net went unnoticed")
print(f"Doppio works beside its peers, imported {place} with {scope} symbols")
