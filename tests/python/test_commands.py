"""What the `doppio` program does, from Python."""

import ctypes
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import doppio

X = np.random.default_rng(0).normal(size=(4, 16)).astype("float32")


def model() -> tuple[doppio.Workspace, doppio.Net]:
    """Its weights are a Kronecker product, which is a tensor train of rank 1."""
    a, b = np.random.default_rng(1).normal(size=(2, 4, 4)).astype("float32")
    workspace, net = doppio.Workspace(), doppio.Net()
    workspace.feed_parameters({"w": np.kron(a, b), "b": np.ones(16, "float32")})
    net.add("FC", ["x", "w", "b"], "h")
    net.add("Tanh", "h", "y")
    return workspace, net


def program(folder: Path, words: str) -> str:
    command = [sys.executable, "-m", "doppio", *words.split()]
    return subprocess.check_output(command, cwd=folder, text=True)


def test_bench_and_profile(tmp_path: Path) -> None:
    workspace, net = model()
    timing = doppio.bench(workspace, net, shapes={"x": (4, 16)}, runs=5)
    assert timing.runs == 5 and 0 < timing.least_ns <= timing.median_ns
    assert timing.steps == [] and "the median of 5" in repr(timing)
    with pytest.raises(doppio.Error, match="doppio.profile"):
        timing.write_trace(tmp_path / "trace.json")
    workspace["x"] = X
    timing = doppio.profile(workspace, net, runs=2, optimize=False)
    assert sum(step.multiply_adds for step in timing.steps) == 4 * 16 * 16
    timing.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [step.type for step in timing.steps]
    with pytest.raises(doppio.Error, match="at least 1"):
        doppio.bench(workspace, net, runs=0)


def test_bench_leaves_the_workspace_as_it_was() -> None:
    workspace = doppio.Workspace()
    workspace.feed_parameters({"w": [1.0]})
    workspace["x"] = [1.0]
    doppio.bench(
        workspace, doppio.Net([doppio.Operator("Add", ["w", "x"], "w")]), runs=3
    )
    assert list(workspace) == ["w", "x"] and workspace["w"] == [1]


def test_shapes_may_be_text_and_a_wrong_one_is_named() -> None:
    net = doppio.Net([doppio.Operator("Gather", ["table", "ids"], "y")])
    summarize = doppio.Workspace().summarize
    [row] = summarize(net, {"table": (9, 2), "ids": "5:int64"}, device="cpu").layers
    assert (row.shape, row.devices) == ([5, 2], {"cpu"})
    with pytest.raises(doppio.Error, match='shape of "ids".*1.5'):
        summarize(net, {"ids": 1.5})  # type: ignore[dict-item]


def test_draw_tag_and_compile_give_what_the_program_gives(tmp_path: Path) -> None:
    workspace, net = model()
    net.add("SoftmaxWithLoss", ["y", "labels"], ["p", "loss"])
    batch = {"x": X, "labels": np.arange(4, dtype="int32")}
    net.write(tmp_path / "net.pb")
    doppio.write_tensors(tmp_path / "w.npz", workspace.parameters())
    doppio.write_tensors(tmp_path / "batch.npz", batch)
    files = "net.pb --params w.npz"

    drawing = doppio.draw(workspace, net, tmp_path / "net.dot", shapes={"x": (4, 16)})
    assert drawing.dot == program(tmp_path, f"draw {files} --shape x=4x16")
    assert drawing.dot == (tmp_path / "net.dot").read_text()

    code = doppio.compile_to_c(
        workspace, net, inputs={"x": (4, 16), "labels": "4:int32"}, outputs="y",
        loss="loss", optimizer="sgd", learning_rate=0.5, frozen="b",
    )  # fmt: skip
    flags = "--shape x=4x16,labels=4:int32 --fetch y --loss loss --optimizer sgd"
    program(tmp_path, f"compile {files} {flags} --lr 0.5 --freeze b --output model.c")
    assert code.source == (tmp_path / "model.c").read_text()
    assert [port.name for port in code.training_inputs] == ["x", "labels"]

    for name, value in batch.items():
        workspace[name] = value
    tagged = doppio.tag(workspace, net, "loss")
    [layer] = tagged.layers
    assert (layer.kind, layer.parameters, layer.factors) == (
        "dense",
        ["w", "b"],
        [17, 16],
    )
    assert tagged.loss_is_tagged and "LossTag" in str(tagged.net)
    printed = program(tmp_path, f"tag {files} --input batch.npz --loss loss")
    assert f"{tagged}\n" == printed and "factors 17 and 16" in printed


def test_compiled_c_computes_the_net(tmp_path: Path) -> None:
    workspace, net = model()
    workspace["x"] = X
    code = doppio.compile_to_c(workspace, net, tmp_path / "tiny.c", name="tiny")
    assert code.header == (tmp_path / "tiny.h").read_text()
    assert "(x float32 [4, 16]) to (y float32 [4, 16])" in repr(code)
    subprocess.run(
        "cc -shared -fPIC tiny.c -lm -o tiny.so".split(), cwd=tmp_path, check=True
    )
    library = ctypes.CDLL(str(tmp_path / "tiny.so"))
    room, y = np.zeros(code.state_bytes + 64, "uint8"), np.empty_like(X)
    state = room[-room.ctypes.data % 64 :]
    library.tiny_reset(state.ctypes)
    assert library.tiny_run(state.ctypes, X.ctypes, y.ctypes) == 0
    assert_allclose(y, doppio.Predictor(workspace, net)(X)[0], atol=1e-5)
    with pytest.raises(doppio.Error, match="needs `loss`"):
        doppio.compile_to_c(workspace, net, learning_rate=0.1)


def test_compress() -> None:
    workspace, net = model()
    with pytest.raises(doppio.Error, match="`ranks` or `tolerance`"):
        doppio.compress(workspace, net)
    small = doppio.compress(workspace, net, ranks=1, inp_sizes=[4, 4], out_sizes=[4, 4])
    assert small.tt_ranks == [1, 1, 1] and small.sizes["weights"] == (256, 32)
    assert small.weight_error < 1e-6 and small.output_error is None
    assert "h is now TT" in repr(small)
    other = doppio.Workspace()
    other.feed_parameters(small.parameters)
    expected = doppio.Predictor(workspace, net)(X)[0]
    assert_allclose(doppio.Predictor(other, small.net)(X)[0], expected, atol=1e-4)


def test_convert_and_load_bytes(tmp_path: Path) -> None:
    workspace, net = model()
    doppio.export_onnx(workspace, net, tmp_path / "m.onnx", inputs={"x": (None, 16)})
    files = tmp_path / "m.pbtxt", tmp_path / "m.npz"
    assert doppio.convert(tmp_path / "m.onnx", *files) == []
    other = doppio.Workspace()
    again = other.load_bytes(files[0].read_bytes(), files[1].read_bytes())
    expected = doppio.Predictor(workspace, net)(X)[0]
    assert_allclose(doppio.Predictor(other, again)(X)[0], expected, atol=1e-6)
    files[0].write_text('op { type: "Unheard" }')
    assert doppio.convert(files[0], tmp_path / "m.pb") == ["Unheard"]
    with pytest.raises(doppio.Error, match="export_onnx"):
        doppio.convert(files[0], tmp_path / "new.onnx")


def test_run_operator_and_run_plan(tmp_path: Path) -> None:
    results = doppio.run_operator("Cholesky", [[-1.0]], outputs="info")
    assert list(results) == ["info"] and results["info"] == 1
    x = np.array([1.0, -1.0])
    assert_array_equal(doppio.run_operator("Scale", x, scale=2)["Y"], [2, -2])
    assert_array_equal(x, [1, -1])
    (plan := tmp_path / "plan.pbtxt").write_text(
        'network { name: "twice" op { type: "Add" input: ["x", "x"] output: "x" } }'
        'execution_step { network: "twice" num_iter: 3 }'
    )
    workspace = doppio.Workspace()
    workspace["x"] = [1.0]
    workspace.run_plan(plan)
    assert workspace["x"] == [8]


def test_devices_and_threads(tmp_path: Path) -> None:
    listed = [line.split()[0] for line in program(tmp_path, "devices").splitlines()]
    assert list(doppio.describe_devices()) == listed
    code = "import doppio; print(doppio.available_threads())"
    command = ["env", "OMP_NUM_THREADS=1", sys.executable, "-c", code]
    assert subprocess.check_output(command) == b"1\n"


def test_checks_of_operators_and_of_a_net() -> None:
    report = doppio.check_operators(["Sqr", "Negative"], checks="gradient")
    assert report and report.results["Negative"]["gradient"].verdict == "passed"
    assert report.results["Sqr"]["device"].verdict == "skipped"
    with pytest.raises(doppio.Error, match='`checks` must be among.*"gradeint"'):
        doppio.check_operators("Sqr", checks="gradeint")
    workspace, net = model()
    workspace["x"] = X / 10
    report = doppio.check_net(workspace, net, checks="gradient", projections=2)
    error = report.results["net"]["gradient"].error
    assert report.passed and error is not None and error < 1e-4
