import subprocess
import sys
import unittest
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper
from onnx.backend.test import BackendTest

import doppio
import doppio.backend

CASES = """
    add_bcast batchnorm_example_training_mode identity
    basic_conv_with_padding cast_FLOAT_to_BFLOAT16 cast_BFLOAT16_to_FLOAT
    constant dropout_default_mask gemm_all_attributes if layer_normalization_2d_axis0
    lstm_defaults nonzero_example reshape_negative_dim scan9_sum top_k
""".split()


def test_onnxs_own_runner_drives_it() -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = BackendTest(doppio.backend.Backend).test_cases
    # The other classes have models that would be downloaded.
    node_case = cases["OnnxBackendNodeModelTest"]
    result = unittest.TestResult()
    for name in [*CASES, "string_concat"]:
        node_case(f"test_{name}_cpu").run(result)
    assert result.errors + result.failures == []
    assert [why for _, why in result.skipped] == ["Not compatible with backend"]


def test_run_node() -> None:
    x = np.array([[3.0, 1.0, 2.0]], "float32")
    top = helper.make_node("TopK", ["x", "k"], ["values", "indices"])
    results = doppio.backend.run_node(top, [x, np.array([2])])
    assert_array_equal(results[0], x[:, [0, 2]], strict=True)
    assert_array_equal(results["indices"], [[0, 2]])  # type: ignore[call-overload]
    clip = helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert_array_equal(
        doppio.backend.run_node(clip, [x, np.float32(2)])[0], [[2, 1, 2]]
    )
    old = helper.make_node("Squeeze", ["x"], ["y"], axes=[0])
    assert doppio.backend.run_node(old, x, opset_version=11)[0].shape == (3,)


def test_run_model_and_refusals() -> None:
    x, w, y = (helper.make_tensor_value_info(n, TensorProto.DOUBLE, [1]) for n in "xwy")
    weight = helper.make_tensor("w", TensorProto.DOUBLE, [1], [10])
    graph = helper.make_graph(
        [helper.make_node("Mul", ["x", "w"], ["y"])], "scale", [w, x], [y], [weight]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    prepared = doppio.backend.prepare(model)
    for inputs in [np.array([2.0]), {"x": [4.0], "w": [5.0]}, [[2.0]], {"x": [2.0]}]:
        assert prepared.run(inputs)[0] == [20]
    with pytest.raises(doppio.Error, match=r"got \['z'\]"):
        prepared.run({"x": [2.0], "z": [1.0]})
    with pytest.raises(doppio.Error, match=r"inputs are \['x'\], got 2"):
        doppio.backend.run_model(model, [[1.0], [2.0]])
    assert doppio.backend.is_compatible(model)
    assert doppio.backend.supports_device("CPU")
    assert not doppio.backend.supports_device("TPU")
    model.graph.node[0].op_type = "Unheard"
    assert not doppio.backend.is_compatible(model)
    with pytest.raises(doppio.Error, match="Unheard"):
        doppio.backend.prepare(model)


def test_importing_doppio_does_not_import_onnx() -> None:
    code = "import sys, doppio, doppio.testing; sys.exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
