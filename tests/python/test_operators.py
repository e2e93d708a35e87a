"""Operators written in Python."""

import pickle
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import doppio
from doppio.testing import (
    assert_matches_reference,
    assert_passes_checks,
    assert_right_gradients,
)

X = np.random.default_rng(0).normal(size=(3, 4)).astype("float32")


@doppio.operator
def ripple(x: Any, *, frequency: float = 1.0) -> Any:
    """x + sin^2(frequency x) / frequency."""
    return x + np.sin(frequency * x) ** 2 / frequency


@ripple.gradient
def ripple_gradient(dy: Any, x: Any, *, frequency: float) -> Any:
    return dy * (1 + np.sin(2 * frequency * x))


@ripple_gradient.gradient
def _(ddx: Any, dy: Any, x: Any, *, frequency: float) -> Any:
    angle = 2 * frequency * x
    return ddx * (1 + np.sin(angle)), ddx * dy * 2 * frequency * np.cos(angle)


def run(op: doppio.PythonOperator, *inputs: Any, **arguments: Any) -> Any:
    return doppio.run_operator(op.type, *inputs, **arguments)["y"]


def net_of(op: doppio.PythonOperator) -> doppio.Net:
    return doppio.Net([doppio.Operator(op.type, "x", "y")], "y", "x")


def gradient_of(op: doppio.PythonOperator, x: Any) -> Any:
    workspace = doppio.Workspace()
    workspace.run(net_of(op).with_backward_pass("y", "x"), {"x": x})
    return workspace["x_grad"]


def test_it_is_listed_and_has_a_manual() -> None:
    assert {"ripple", "rippleGradient"} <= set(doppio.operators())
    assert doppio.manual("ripple").startswith("ripple(x) -> y\n\nx + sin^2")
    assert "frequency=1" in doppio.manual("ripple")
    with pytest.raises(doppio.Error, match='did you mean "frequency"'):
        doppio.Operator("ripple", "x", "y", frequncy=2)
    with pytest.raises(doppio.Error, match="doppio.testing"):
        doppio.check_operators("ripple")


def test_calling_it() -> None:
    class Symbol:
        def __doppio_apply__(self, *call: Any) -> Any:
            return call

    symbol = Symbol()
    assert ripple(np.pi / 4, frequency=2) == pytest.approx(np.pi / 4 + 0.5)
    assert ripple(symbol, frequency=2) == ("ripple", (symbol,), {"frequency": 2})
    assert ripple(x=symbol) == ("ripple", (), {"x": symbol})
    assert pickle.loads(pickle.dumps(ripple)) is ripple


def test_it_runs_wherever_an_operator_does() -> None:
    net = net_of(ripple)
    for workspace in [doppio.Workspace(), doppio.Workspace(file_operators=True)]:
        workspace.run(net, {"x": X})
        assert_array_equal(workspace["y"], ripple(X), strict=True)
    assert_array_equal(doppio.Predictor(workspace, net)(X)[0], ripple(X))
    assert_array_equal(
        doppio.predict(workspace, net, {"x": X}, batch_size=2)["y"], ripple(X)
    )
    assert workspace.summarize(net, {"x": (7, 2)}).layers[0].shape == [7, 2]
    session = doppio.Session(workspace, net, carry={"x": "y"})
    session.run({"x": X})
    session.run({})
    assert_array_equal(session.get_state("x"), ripple(ripple(X)))


def test_it_is_differentiated_twice_in_a_scan() -> None:
    body = doppio.Net(inputs=["h", "row"], outputs=["next"])
    body.add("Add", ["h", "row"], "sum")
    body.add("ripple", "sum", "next", frequency=0.5)
    scan = doppio.Operator("Scan", ["h0", "x"], "last", body=body, num_carried=1)
    workspace = doppio.Workspace()
    workspace["h0"], workspace["x"] = X[0], X
    workspace.run(scan)
    expected = X[0]
    for row in X:
        expected = ripple(expected + row, frequency=0.5)
    assert_array_equal(workspace["last"], expected)
    results = doppio.check_net(workspace, doppio.Net([scan])).results["net"]
    assert [results[check].verdict for check in ["gradient", "second"]] == [
        "passed"
    ] * 2


def test_it_trains_as_a_formula_does() -> None:
    def trained(type: str, **arguments: Any) -> Any:
        workspace, net = doppio.Workspace(), doppio.Net()
        workspace.feed_parameters({"w": np.full((4, 1), 0.1)})
        net.add("MatMul", ["x", "w"], "h")
        net.add(type, "h", "y", **arguments)
        data = {"x": X.astype("float64"), "t": np.ones((3, 1))}
        doppio.fit(workspace, net, "mse(y, t)", data, "sgd", steps=5, batch_size=2)
        for name, value in data.items():
            workspace[name] = value
        doppio.Trainer(workspace, net, "mse(y, t)").step()
        return workspace["w"]

    expected = trained("Formula", formula="x -> x + sin(x) * sin(x)")
    assert_allclose(trained("ripple"), expected, rtol=1e-10)
    assert np.abs(expected - 0.1).min() > 1e-3


def test_the_checker_passes_a_right_gradient_and_catches_a_wrong_one(
    tmp_path: Path,
) -> None:
    op = doppio.Operator("ripple", "x", "y", frequency=2)
    assert_passes_checks(op, [X], lambda x: x + (1 - np.cos(4 * x)) / 4)
    with pytest.raises(AssertionError, match="reference has"):
        assert_matches_reference(op, [X], lambda x: x)

    cube = doppio.operator(lambda x: x**3, name="cube")
    op = doppio.Operator("cube", "x", "y")
    with pytest.raises(AssertionError, match="cube has no gradient"):
        assert_right_gradients(op, [X])
    cube.gradient(lambda dy, x: 3.01 * dy * x**2)
    with pytest.raises(AssertionError, match="differences give"):
        assert_right_gradients(op, [X])
    workspace = doppio.Workspace()
    workspace["x"] = X
    assert not doppio.check_net(workspace, net_of(cube), failures=tmp_path)
    assert not doppio.replay_check(tmp_path / "net-gradient")
    cube.gradient(lambda dy, x: 3 * dy * x**2)
    assert doppio.replay_check(tmp_path / "net-gradient")


def test_several_outputs_integers_and_the_forward_result() -> None:
    @doppio.operator(outputs=["picked", "total", "count"])
    def pick_exp(x: Any, indices: Any) -> Any:
        return np.exp(x[indices]), x.sum(), np.int64(len(indices))

    @pick_exp.gradient
    def _(
        dy: Any, dtotal: Any, dcount: Any, x: Any, indices: Any, *, output: Any
    ) -> Any:
        dx = np.full_like(x, dtotal)
        np.add.at(dx, indices, dy * output[0])
        return dx, None

    op = doppio.Operator("pick_exp", ["x", "i"], ["y", "total", "count"])
    assert_right_gradients(op, [X, [2, 0, 2]])
    assert doppio.run_operator("pick_exp", X, [1, 1])["count"] == 2


def test_optional_and_variadic_inputs() -> None:
    @doppio.operator
    def shifted(x: Any, shift: Any = None) -> Any:
        return x * x if shift is None else x * x + shift

    shifted.gradient(lambda dy, x, shift: (2 * x * dy, dy))
    product = doppio.operator(lambda *xs: np.prod(xs, axis=0), name="product")
    product.gradient(lambda dy, *xs: tuple(dy * product(*xs) / x for x in xs))
    for type, count in [("shifted", 1), ("shifted", 2), ("product", 1), ("product", 3)]:
        op = doppio.Operator(type, list("abc"[:count]), "y")
        assert_right_gradients(op, [X[0] + 3 + i for i in range(count)])


def test_arguments_arrive_as_they_were_given() -> None:
    seen: dict[str, Any] = {}

    @doppio.operator
    def spy(x: Any, *, n: int, flag: bool, f: Any = 1, s: Any = "", axes: Any = None,
            one: Any = (), table: Any = None, unsaid: Any = ...) -> Any:  # fmt: skip
        seen.update(n=n, flag=flag, f=f, s=s, axes=axes, one=one, unsaid=unsaid)
        return x @ table

    given = dict(n=3, flag=True, f=2.0, s="é", axes=(0, -1), one=(0.1,))
    assert_array_equal(run(spy, X, table=X.T, **given), X @ X.T.copy(), strict=True)
    assert repr(seen) == repr({**given, "unsaid": ...})
    with pytest.raises(doppio.Error, match="argument n is missing"):
        doppio.Operator("spy", "x", "y", flag=False)


def test_a_shape_rule_spares_the_function_the_stand_ins() -> None:
    a = np.array([[4.0, 2.0], [2.0, 5.0]])
    with pytest.raises(np.linalg.LinAlgError) as raised:
        run(doppio.operator(lambda a: np.linalg.cholesky(a - np.eye(2)), name="f"), a)
    assert "shapes=" in "".join(vars(raised.value)["__notes__"])

    calls = []

    @doppio.operator(outputs=2, shapes=lambda a, *, k: (a, (k,)))
    def factor(a: Any, *, k: int, other: int = 0) -> Any:
        calls.append(a)
        return np.linalg.cholesky(a), a[0, :k]

    results = doppio.run_operator("factor", a, k=1)
    assert_array_equal(results["y0"], [[2, 0], [1, 2]])
    assert results["y1"] == [4] and len(calls) == 1


def like_x(x: Any) -> Any:
    return x


@pytest.mark.parametrize(
    ("function", "shapes", "words"),
    [
        (
            lambda x: x[0],
            like_x,
            r"float32 \[4\] for y, but the shape rule says .*\[3, 4\]",
        ),
        (lambda x: x.astype("float64"), like_x, "returned float64 .* says float32"),
        (lambda x: x[x > 0], None, r"float32 \[12\] on stand-in inputs"),
        (lambda x: (x, x), None, "returned 2 values, not 1"),
        (lambda x: None, None, "returned None"),
        (lambda x: "text", None, "no tensor holds"),
        (lambda x: "text", like_x, "a tensor holds numbers"),
        (like_x, lambda x: (-1,), r"shape rule must give .* \(-1,\)"),
    ],
)
def test_a_wrong_result_is_refused(function: Any, shapes: Any, words: str) -> None:
    with pytest.raises(doppio.Error, match=r"op 0 wrong\(x\) -> y: .*" + words):
        run(doppio.operator(function, name="wrong", shapes=shapes), X)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda dy, x: dy.sum(), r"float32 \[\] for x, which is float32 \[3, 4\]"),
        (lambda dy, x: dy * 1j, "returned complex64"),
        (lambda dy, x: (dy, dy), "returned 2 values, not 1"),
        (lambda x: x, r"must take \(y_grad, x\)"),
        (lambda dy, x, *, unknown: x, "unknown"),
    ],
)
def test_a_wrong_gradient_function_is_refused(function: Any, words: str) -> None:
    with pytest.raises(doppio.Error, match=words):
        op = doppio.operator(like_x)
        op.gradient(function)
        gradient_of(op, X)


@pytest.mark.parametrize(
    ("function", "name", "words"),
    [
        (like_x, "Relu", "Relu is a built-in"),
        (lambda x: x, None, "give one with name="),
        (lambda x, scale=2: x, "f", r"put it after a \*"),
        (lambda x, **rest: x, "f", "must name its arguments"),
        (lambda: 0, "f", "at least one input"),
    ],
)
def test_a_wrong_definition_is_refused(
    function: Any, name: str | None, words: str
) -> None:
    with pytest.raises(doppio.Error, match=words):
        doppio.operator(function, name=name)


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
def test_an_exception_arrives_as_itself(kind: type[BaseException]) -> None:
    @doppio.operator(shapes=like_x)
    def picky(x: Any) -> Any:
        if (x < 0).any():
            raise kind("negative")
        return x + 1

    workspace = doppio.Workspace()
    workspace["x"] = [-1.0]
    in_place = workspace.prepare(doppio.Operator("picky", "x", "x"))
    with pytest.raises(kind, match="negative") as raised:
        in_place.run()
    assert vars(raised.value)["__notes__"] == ["Raised in op 0 picky(x) -> x"]
    assert traceback.extract_tb(raised.tb)[-1].name == "picky"
    assert workspace["x"] == [-1]
    # The checker reports an exception, but must not swallow Ctrl-C.
    with pytest.raises(
        AssertionError if kind is ValueError else kind, match="negative"
    ):
        assert_passes_checks(doppio.Operator("picky", "x", "y"), [[-1.0]])
    workspace["x"] = [1.0]
    in_place.run()
    assert workspace["x"] == [2]


def test_ctrl_c_within_it_leaves_a_checkpoint(tmp_path: Path) -> None:
    steps: list[object] = []

    @doppio.operator
    def tiring(x: Any) -> Any:
        if len(steps) == 2:
            raise KeyboardInterrupt
        return x

    tiring.gradient(lambda dy, x: dy)
    workspace, net = doppio.Workspace(), doppio.Net()
    workspace.feed_parameters({"w": np.ones((4, 4), "float32")})
    net.add("MatMul", ["x", "w"], "h")
    net.add("tiring", "h", "y")
    path = tmp_path / "run.npz"
    with pytest.raises(KeyboardInterrupt):
        doppio.fit(
            workspace,
            net,
            "mse(y, x)",
            {"x": X},
            steps=9,
            checkpoint=path,
            on_step=steps.append,
        )
    assert_array_equal(doppio.read_tensors(path)["w"], workspace["w"])
    assert (workspace["w"] != 1).any()


def test_the_function_owns_its_inputs() -> None:
    kept = []

    @doppio.operator(shapes=like_x)
    def greedy(x: Any) -> Any:
        x += 1
        kept.append(x)
        return x

    predictor = doppio.Predictor(doppio.Workspace(), net_of(greedy))
    x = np.zeros(1000)
    predictor(x)
    predictor(x + 5)
    assert not x.any() and [set(array) for array in kept] == [{1}, {6}]


def test_defining_it_again() -> None:
    first = doppio.operator(lambda x: 2 * x, name="again")
    first.gradient(lambda dy, x: 2 * dy)
    workspace, backward = doppio.Workspace(), net_of(first).with_backward_pass("y", "x")
    earlier = doppio.Predictor(workspace, net_of(first))
    del first
    second = doppio.operator(lambda x: 3 * x, name="again")
    assert run(second, [1.0]) == [3] and earlier([1.0])[0] == [2]
    with pytest.raises(doppio.Error, match='unknown operator "againGradient"'):
        workspace.run(backward, {"x": [1.0]})
    second.gradient(lambda dy, x: 3 * dy)
    workspace.run(backward, {"x": [1.0]})
    assert workspace["x_grad"] == [3]


def test_it_may_use_doppio_but_not_its_own_workspace() -> None:
    workspace = doppio.Workspace()
    workspace["x"] = X
    nested = doppio.operator(lambda x: run(ripple, x), name="nested")
    workspace.run(net_of(nested))
    assert_array_equal(workspace["y"], ripple(X))
    uses: list[Callable[[Any], Any]] = [
        lambda x: workspace["x"],
        lambda x: workspace.__setitem__("x", x),
    ]
    for use in uses:
        with pytest.raises(doppio.Error, match="workspace that is running it"):
            workspace.run(net_of(doppio.operator(use, name="nosy")))


def test_threads_run_it_at_once_while_others_are_defined() -> None:
    all_inside = threading.Barrier(3, timeout=60)

    @doppio.operator(shapes=like_x)
    def meet(x: Any) -> Any:
        all_inside.wait()
        return run(ripple, x)

    predictor = doppio.Predictor(doppio.Workspace(), net_of(meet))
    batches = [X + i for i in range(60)]
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(predictor, batches)
        for i, (x, [y]) in enumerate(zip(batches, results)):
            doppio.operator(like_x, name=f"crowd{i % 40}")
            assert_array_equal(y, ripple(x))


def test_it_is_neither_exported_nor_compiled() -> None:
    workspace, net = doppio.Workspace(), net_of(ripple)
    with pytest.raises(doppio.Error, match="ripple cannot be exported"):
        doppio.export_onnx(workspace, net, inputs={"x": (None, 4)})
    with pytest.raises(doppio.Error, match="ripple.*no form in C"):
        doppio.compile_to_c(workspace, net, inputs={"x": (1, 4)})
