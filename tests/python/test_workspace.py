import gc
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from hypothesis.strategies import sampled_from
from numpy.testing import assert_allclose, assert_array_equal
from numpy.typing import NDArray

import doppio

DTYPES = "float32 float64 complex64 complex128 int32 int64 uint8 bool".split()
DTYPES += "float16 int8 int16 uint16 uint32 uint64".split()


def layer() -> tuple[doppio.Workspace, doppio.Net]:
    workspace, net = doppio.Workspace(), doppio.Net()
    workspace.feed_parameters({"w": [[1.0, 2.0], [-3.0, 4.0]], "b": [10.0, 0.0]})
    net.add("FC", ["x", "w", "b"], "h")
    net.add("Relu", "h", "y")
    return workspace, net


def result(type: str, *inputs: Any, **arguments: Any) -> NDArray[Any]:
    workspace = doppio.Workspace()
    for number, array in enumerate(inputs):
        workspace[f"x{number}"] = array
    workspace.run(doppio.Operator(type, list(workspace), "y", **arguments))
    return workspace["y"]


@settings(deadline=None)
@given(arrays(sampled_from(DTYPES), array_shapes(min_dims=0, min_side=0)))
def test_an_array_comes_back_as_it_was(array: NDArray[Any]) -> None:
    workspace = doppio.Workspace()
    workspace["x"] = array.T
    assert_array_equal(workspace["x"], array.T, strict=True)


def test_a_strided_array_of_another_byte_order_is_converted() -> None:
    workspace = doppio.Workspace()
    workspace["x"] = np.arange(6).astype(">f2")[::-2]
    assert_array_equal(workspace["x"], np.array([5, 3, 1], "<f2"), strict=True)


def test_narrow_types_are_computed_widened() -> None:
    sums = result("Add", np.array([100], "int8"), np.array([100], "int32"))
    assert_array_equal(sums, np.array([200], "int32"), strict=True)
    rounded = result("Cast", np.array([257], "float32"), to="bfloat16")
    assert_array_equal(rounded, np.array([256], "float32"), strict=True)


@pytest.mark.parametrize(
    "array", [["text"], [None], np.zeros(1, "longdouble"), np.zeros([1] * 13)]
)
def test_what_no_tensor_holds_is_refused(array: Any) -> None:
    with pytest.raises(doppio.Error):
        doppio.Workspace()["x"] = array


def test_feeding_and_fetching_copy() -> None:
    workspace, x = doppio.Workspace(), np.ones(3)
    workspace["x"] = x
    x[0] = workspace["x"][1] = 7
    fetched = workspace["x"]
    assert "x" in workspace and "y" not in workspace
    del workspace
    assert_array_equal(fetched, [1, 1, 1])


def test_arguments_by_keyword() -> None:
    x = np.arange(6.0).reshape(2, 3)
    assert_array_equal(result("Scale", x, scale=0.1), x * 0.1)
    assert_array_equal(result("Transpose", x, axes=np.array([1, 0])), x.T)
    assert_array_equal(result("ReduceSum", x, axes=(1,), keepdims=False), [3, 12])
    assert_array_equal(result("ReduceSum", x, axes=None, keepdims=np.int8(0)), 15)
    assert_array_equal(result("Formula", x, formula="x -> x + 1"), x + 1)
    assert_array_equal(result("GivenTensorFill", shape=x.shape, values=x), x)
    assert result("ConstantFill", shape=[], value=2).shape == ()
    for dtype in ["int32", np.int32, np.dtype("int32"), 2]:
        assert result("Cast", x, to=dtype).dtype == np.int32


def test_a_net_as_an_argument() -> None:
    double = doppio.Net([doppio.Operator("Add", ["x", "x"], "y")])
    workspace = doppio.Workspace()
    workspace["x"], workspace["wanted"] = [1.5], True
    workspace.run(doppio.Operator("If", ["wanted", "x"], "y", then_net=double))
    assert workspace["y"] == [3]


def test_mistakes_are_exceptions_where_they_are_made() -> None:
    workspace, net = layer()
    with pytest.raises(doppio.Error, match='did you mean "Relu"'):
        net.add("Rleu", "x", "y")
    with pytest.raises(doppio.Error, match='FC.*did you mean "axis"'):
        net.add("FC", ["x", "w", "b"], "y", axsi=1)
    with pytest.raises(doppio.Error, match="scale.*complex"):
        net.add("Scale", "x", "y", scale=1j)
    assert [op.type for op in net.operators] == ["FC", "Relu"]
    with pytest.raises(doppio.Error, match='no blob "x"'):
        workspace.run(net)
    workspace["x"] = np.ones((1, 3))
    with pytest.raises(doppio.Error, match=r"\[1, 3\]"):
        workspace.run(net)
    with pytest.raises(doppio.Error, match='no device "tpu"'):
        workspace.run(net, device="tpu")


def test_a_prepared_net_follows_its_inputs_and_keeps_its_workspace() -> None:
    workspace, net = layer()
    prepared = workspace.prepare(net, outputs="y", device=doppio.devices()[-1])
    for x, y in [([[2, 1]], [[14, 0]]), ([[1, 0], [0, 1]], [[11, 0], [12, 4]])]:
        workspace["x"] = np.array(x, "float64")
        prepared.run()
        assert_array_equal(workspace["y"], y)
    with pytest.raises(doppio.Error, match="was not kept"):
        workspace["h"]
    del workspace, net
    gc.collect()
    prepared.run()


def test_gradients() -> None:
    workspace, net = layer()
    workspace["x"], workspace["dy"] = [[2.0, 1.0]], [[3.0, 5.0]]
    workspace.run(net.with_backward_pass("y", ["w", "b"]))
    assert_array_equal(workspace["w_grad"], [[2, 1], [0, 0]])
    workspace.run(net.with_backward_pass({"y": "dy"}, {"x": "dx"}))
    assert_array_equal(workspace["dx"], [[3, 6]])


def test_summary() -> None:
    workspace, net = layer()
    workspace["x"] = np.ones((5, 2))
    summary = workspace.summarize(net)
    assert (summary.parameters, summary.multiply_adds) == (6, 20)
    assert "Relu" in str(summary)
    activation = doppio.Net(net.operators[1:])
    [row] = workspace.summarize(activation, {"h": (7, 2)}).layers
    assert (row.type, row.shape) == ("Relu", [7, 2])


def test_files_and_the_command(tmp_path: Path) -> None:
    workspace, net = layer()
    net.outputs = ["y"]
    net.write(tmp_path / "net.pb")
    assert str(doppio.Net.read(tmp_path / "net.pb")) == str(doppio.Net.parse(str(net)))
    doppio.write_tensors(tmp_path / "w.safetensors", workspace.parameters())
    np.save(tmp_path / "x.npy", [[2.0, 1.0]])
    words = "-m doppio run net.pb --params w.safetensors --input x.npy --output y.npz"
    subprocess.run([sys.executable, *words.split()], cwd=tmp_path, check=True)
    assert_array_equal(doppio.read_tensors(tmp_path / "y.npz")["y"], [[14, 0]])
    assert "FC" in doppio.operators() and "axis" in doppio.manual("FC")


def test_onnx() -> None:
    workspace = doppio.Workspace()
    cases = Path("/usr/share/libonnx-testdata/data/pytorch-converted")
    net = workspace.load(cases / "test_Linear/model.onnx")
    w, b = workspace.parameters().values()
    x = np.random.default_rng(0).random((3, 10), np.float32)
    assert_allclose(doppio.Predictor(workspace, net)(x)[0], x @ w.T + b, atol=1e-6)


def test_threads_share_a_predictor() -> None:
    predictor = doppio.Predictor(*layer())
    assert (predictor.inputs, predictor.outputs) == (["x"], ["y"])
    batches = [np.random.default_rng(n).normal(size=(n % 7, 2)) for n in range(400)]
    with ThreadPoolExecutor(8) as pool:
        for x, [y] in zip(batches, list(pool.map(predictor, batches))):
            assert_array_equal(y, predictor(x)[0])


def test_a_predictor_takes_unaligned_and_read_only_arrays() -> None:
    x = np.frombuffer(b"\0" + np.array([2.0, 1.0]).tobytes(), offset=1)
    assert_array_equal(doppio.Predictor(*layer())(x.reshape(1, 2))[0], [[14, 0]])


def test_threads_take_turns_in_one_workspace() -> None:
    workspace, net = layer()

    def work(rows: int) -> None:
        workspace["x"] = np.ones((rows, 2))
        workspace.run(net)
        assert (workspace["y"] == [13, 1]).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 2000, 5)))


def test_a_run_releases_the_gil() -> None:
    workspace = doppio.Workspace()
    workspace["x"] = np.ones((300, 300))
    prepared = workspace.prepare(doppio.Operator("MatMul", ["x", "x"], "y"), threads=1)
    seen = threading.Event()
    runs = 0

    def run_until_seen() -> None:
        nonlocal runs
        while not seen.is_set() and runs < 1000:
            prepared.run()
            runs += 1

    # Python now switches threads only where one gives up the GIL by itself.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread = threading.Thread(target=run_until_seen)
        thread.start()
        seen.set()
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert runs < 1000


def test_save_and_load_must_be_allowed(tmp_path: Path) -> None:
    path = tmp_path / "x.npz"
    save = doppio.Operator("Save", "x", [], db=str(path), absolute_path=True)
    guarded, trusting = doppio.Workspace(), doppio.Workspace(file_operators=True)
    guarded["x"] = trusting["x"] = [1.0]
    with pytest.raises(doppio.Error, match="file_operators=True"):
        guarded.run(save)
    assert not path.exists()
    trusting.run(save)
    assert_array_equal(doppio.read_tensors(path)["x"], [1])


def test_a_net_with_no_backward_pass_runs_in_its_inference_form() -> None:
    workspace, net = doppio.Workspace(), doppio.Net()
    workspace["x"] = np.ones(100)
    net.add("Dropout", "x", "y")
    workspace.run(net)
    assert set(workspace["y"]) == {1}
    workspace.run(net.with_backward_pass(of="y", wrt="x"))
    assert set(workspace["y"]) == {0, 2}


def test_weights_that_are_not_the_nets_are_refused(tmp_path: Path) -> None:
    layer()[1].write(tmp_path / "net.pb")
    doppio.write_tensors(tmp_path / "other.npz", {"weight": [1.0]})
    with pytest.raises(doppio.Error, match='other.npz.*"weight"'):
        doppio.Workspace().load(tmp_path / "net.pb", tmp_path / "other.npz")


def test_load_takes_several_files_an_init_net_and_inputs(tmp_path: Path) -> None:
    net, init = tmp_path / "net.pbtxt", tmp_path / "init.pbtxt"
    doppio.Net([doppio.Operator("Sum", ["x", "a", "b", "c"], "y")]).write(net)
    doppio.Net([doppio.Operator("Add", ["b", "b"], "c")]).write(init)
    doppio.write_tensors(tmp_path / "a.npz", {"a": 1.0})
    np.save(tmp_path / "b.npy", 10.0)
    workspace = doppio.Workspace()
    weights = [tmp_path / "a.npz", tmp_path / "b.npy"]
    workspace.run(workspace.load(net, weights, init=init, inputs={"x": weights[1]}))
    assert workspace["y"] == 41
    assert list(workspace.parameters()) == ["a", "b", "c"]


def test_errors_have_codes(tmp_path: Path) -> None:
    def code_of(work: Callable[[], object]) -> doppio.ErrorCode:
        with pytest.raises(doppio.Error) as raised:
            work()
        return raised.value.code

    workspace, codes = doppio.Workspace(), doppio.ErrorCode
    (damaged := tmp_path / "damaged.npz").write_text("PK")
    assert code_of(lambda: workspace["absent"]) == codes.NOT_FOUND
    assert code_of(lambda: doppio.read_tensors(tmp_path / "no.npz")) == codes.FILE
    assert code_of(lambda: doppio.read_tensors(damaged)) == codes.INVALID
