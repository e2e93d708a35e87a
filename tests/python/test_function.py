"""Tracing functions, and calling, saving, exporting and compiling them."""

import concurrent.futures
import ctypes
import inspect
import math
import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import doppio
from doppio import Spec, ops

rng = np.random.default_rng(0)
X = rng.normal(size=(5, 3)).astype("float32")
TABLE = rng.normal(size=(3, 500)).astype("float32")


def line():
    return f"test_function.py:{inspect.currentframe().f_back.f_lineno}"


def test_it_is_traced_once_for_each_kind_of_call():
    calls = []

    @doppio.function
    def f(x, rate=1.0, *, axis=0, double=False):
        calls.append(x.shape)
        return {"y": (x * rate).sum(axis) * (2 if double else 1), "label": "sum"}

    assert_allclose(f(X)["y"], X.sum(0), rtol=1e-6)
    assert_allclose(f(X + 1)["y"], (X + 1).sum(0), rtol=1e-6)
    for rate in (0.5, 0.25):
        result = f(X, rate, axis=1, double=True)
        assert result["y"].dtype == "float32" and result["label"] == "sum"
        assert_allclose(result["y"], 2 * rate * X.sum(1), rtol=1e-5)
    f(X[:2])
    assert calls == [(5, 3), (5, 3), (2, 3)]


def test_results_may_be_inputs_constants_or_repeats():
    y, same, unused, number = doppio.function(lambda x, z: (x, x, TABLE, 2))(X, X)
    assert (
        (y == X).all() and (same == X).all() and (unused == TABLE).all() and number == 2
    )
    assert not np.shares_memory(y, X) and not np.shares_memory(y, same)


def test_methods_and_threads():
    class Scaler:
        @doppio.function(threads=1)
        def __call__(self, x):
            return doppio.grad(lambda y: (y * y).sum())(x)

    scale = Scaler()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for n, y in enumerate(
            pool.map(lambda n: scale(np.arange(n % 9 + 0.0)), range(99))
        ):
            assert list(y) == [2 * i for i in range(n % 9)]


def test_each_call_draws_new_numbers():
    f = doppio.function(lambda x: (doppio.normal_like(TABLE), doppio.uniform_like(x)))
    (a, u), (b, v) = f(TABLE), f(TABLE)
    assert (a != b).all() and abs(a.std() - 1) < 0.1 and abs(a.mean()) < 0.1
    assert (u != v).any() and 0 <= u.min() < 0.1 and 0.9 < u.max() < 1
    classes = doppio.categorical(np.tile([0, -np.inf, np.log(3)], (4000, 1)))
    assert_allclose(np.bincount(classes) / 4000, [0.25, 0, 0.75], atol=0.03)
    assert 1 not in classes


def model(x, p):
    return {
        "scores": doppio.softmax((x - p["mean"]) @ TABLE)[:, -4:],
        "rows": x.shape[0],
    }


def test_it_is_saved_and_exported_with_open_extents(tmp_path):
    f = doppio.function(model).trace(Spec((None, 3)), {"mean": X[0]})
    assert (f.inputs, f.outputs) == (["x", "p.mean"], ["scores", "rows"])
    assert "constant.1" in str(f.net) and len(str(f.net)) < 9000
    assert f.summary().multiply_adds == 1500
    f.save(tmp_path / "f")
    f.export_onnx(tmp_path / "f.onnx")
    loaded = doppio.load_function(tmp_path / "f")
    session = doppio.Session(tmp_path / "f.onnx")
    for x in (X, X[:1]):
        expected = model(x, {"mean": X[0]})["scores"]
        assert f(x.astype(float), p={"mean": X[0]})["rows"] == len(x)
        assert_allclose(f(x, {"mean": X[0]})["scores"], expected, rtol=1e-4)
        assert_allclose(loaded(x, X[0])[0], expected, rtol=1e-4)
        assert_allclose(
            session.run({"x": x, "p.mean": X[0]})["scores"], expected, rtol=1e-4
        )
    with pytest.raises(
        doppio.Error, match=r'"x" must be float32 \[\?, 3\], but is float32 \[3, 5\]'
    ):
        loaded(X.T, X[0])
    with pytest.raises(doppio.Error, match=r"takes \(x, p.mean\)"):
        loaded(X)


def test_its_gradient_is_compiled_to_c(tmp_path):
    f = doppio.function(
        doppio.grad(lambda x: doppio.logsumexp(x[1:] @ TABLE[:, :4]))
    ).trace(X)
    f.compile_to_c(tmp_path / "f.c", name="f")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "f.c", "-o", "f.so", "-lm"], cwd=tmp_path, check=True
    )
    library = ctypes.CDLL(tmp_path / "f.so")
    memory, y = np.zeros(library.f_state_size() + 64, "uint8"), np.empty_like(X)
    state = ctypes.c_void_p(memory.ctypes.data + -memory.ctypes.data % 64)
    library.f_reset(state)
    assert library.f_run(state, X.ctypes, y.ctypes) == 0
    assert_allclose(y, f(X), atol=1e-6)


def test_any_operator_is_called_by_its_schema():
    image, kernel = np.ones((1, 2, 5, 5), "float32"), np.ones((4, 2, 3, 3), "float32")

    def f(x):
        y = ops.Conv(x, W=kernel, kernel=3, stride=2)
        assert isinstance(y.shape[0], doppio.Symbol) and y.shape[1:] == (4, 2, 2)
        assert y.reshape(x.shape[0], -1).shape[1] == 16
        values, places = ops.TopK(y, k=1)
        return values, ops.Split(y, axis=1, outputs=2)[1], ops.Unique(ops.Add(y, 1))

    values, half, distinct = doppio.function(f).trace(Spec((None, 2, 5, 5)))(image)
    assert (values.shape, half.shape, list(distinct)) == (
        (1, 4, 2, 1),
        (1, 2, 2, 2),
        [19],
    )
    assert ops.Relu(-1.0) == 0 and "kernel" in ops.Conv.__doc__ and "Conv" in dir(ops)
    with pytest.raises(AttributeError, match='"Relu"'):
        ops.Rleu
    with pytest.raises(doppio.Error, match="kernel"):
        ops.Conv(image, kernel, kernal=3)
    with pytest.raises(
        doppio.Error, match=r"Conv\(float32 \[\?, 3, 5, 5\], float32 \[4, 2, 3, 3\]\)"
    ):
        doppio.function(f).trace(Spec((None, 3, 5, 5)))


def test_an_operator_written_in_python_is_one_too():
    @doppio.operator
    def Cubed(x, *, gain=1.0):
        return gain * x**3

    @Cubed.gradient
    def _(dy, x, *, gain):
        return 3 * gain * dy * x * x

    f = doppio.function(
        doppio.grad(lambda x: (Cubed(x=x, gain=2.0) + ops.Cubed(x)).sum())
    )
    assert_allclose(f.trace(Spec((None, 3)))(X), 9 * X * X, rtol=1e-5)


@pytest.mark.parametrize(
    "f, place, message",
    [
        (lambda x: x + x.T, line(), "add: the shapes [5, 3] and [3, 5] do not broadcast"),
        (lambda x: x @ x, line(), "matmul: the shapes [5, 3] and [5, 3] cannot be multiplied"),
        (lambda x: np.sum(x, axis=2), line(), "sum: there is no axis 2 in an array of 2 axes"),
        (lambda x: x[:, -4], line(), "indexing: index -4 is out of range for axis 1, of extent 3"),
        (lambda x: x[0, 0, 0], line(), "indexing: 3 indices are too many"),
        (lambda x: x[x], line(), "indexing: indices must be integers"),
        (lambda x: x.reshape(4, -1), line(), "reshape: an array of shape [5, 3] cannot take"),
        (lambda x: doppio.cholesky(x), line(), "cholesky: Cholesky(float32 [5, 3]): "),
        (lambda x: doppio.cross_entropy(x, [1, 2]), line(), "cross_entropy: the logits [5, 3] need"),
        (lambda x: doppio.svd(x), line(), "svd: only the thin factors"),
        # These show only in a run.
        (lambda x: doppio.cholesky(-x.T @ x), line(), "Cholesky: Cholesky decomposition was not"),
        (lambda x: x[x.argmax() + 9], line(), "Gather: "),
        (lambda x: doppio.one_hot(x.argmax() + 9, 3), line(), "EnforceRange: "),
        (doppio.grad(lambda x: doppio.inv(x[:3] * 0).sum()), line(), "MatrixInverse: "),
    ],
)  # fmt: skip
def test_a_mistake_names_the_line(f, place, message):
    with pytest.raises(doppio.Error, match="^" + re.escape(f"{place}: {message}")):
        doppio.function(f)(X)


def test_a_failure_in_a_loop_names_the_line_within_it():
    step, place = lambda c, row: (c, doppio.cholesky(doppio.diag(row))), line()
    with pytest.raises(doppio.Error, match=f"{place}: Cholesky") as raised:
        doppio.scan(step, 0, X)
    assert raised.value.code == doppio.ErrorCode.SINGULAR


def assign(x):
    x[0] = 1


def accumulate(x):
    total = np.zeros((5, 3))
    total += x


@pytest.mark.parametrize(
    "f, advice",
    [
        (lambda x: x if x[0, 0] > 0 else -x, "doppio.where"),
        (lambda x: math.exp(x[0, 0]), "`math`"),
        (lambda x: range(x.argmax()), "doppio.scan"),
        (lambda x: TABLE[x.argmax()], "doppio.take"),
        (lambda x: np.array([x, x]), "doppio.asarray"),
        (lambda x: len(x[x > 0]), "no fixed length"),
        (assign, r"x.at\[key\].set"),
        (accumulate, r"a = a \+ x"),
    ],
)
def test_python_cannot_read_a_symbol_s_elements(f, advice):
    with pytest.raises(TypeError, match=advice):
        doppio.function(f)(X)


def test_a_long_expression_needs_no_deep_recursion():
    def f(x):
        for _ in range(3 * sys.getrecursionlimit()):
            x = x + 1
        return x

    assert doppio.function(doppio.value_and_grad(f))(0.0) == (
        3 * sys.getrecursionlimit(),
        1,
    )


@pytest.mark.parametrize(
    "kernel, stride", [(1024, 1024), (1600, 160), (10, 50000), (2000, 1)]
)
def test_a_window_does_not_hide_that_an_extent_is_open(kernel, stride):
    def f(x):
        y = ops.Conv(
            x, np.ones((4, 1, kernel), "float32"), kernels=[kernel], strides=[stride]
        )
        assert y.extents == [1, 4, None]
        return y

    doppio.function(f).trace(Spec((1, 1, None)))


def test_nor_do_extents_that_might_be_equal():
    def f(x, w):
        assert ops.Conv(x, w).extents == [1, 2, None, None]
        assert ops.Reshape(x, shape=[-1, 7]).extents == [None, 7]
        return x

    doppio.function(f).trace(Spec((1, 1, None, None)), Spec((2, 1, None, None)))


def test_a_trace_takes_the_arguments_that_it_built_in():
    f = doppio.function(lambda x1, k, *rest: x1 * k + rest[0]).trace(X, 2, X)
    assert_allclose(f(X, 2, X), 3 * X)
    with pytest.raises(doppio.Error, match="3 is not like 2"):
        f(X, 3, X)


def test_each_trace_draws_other_numbers():
    f = doppio.function(lambda x, i: doppio.dropout(x, 0.25))
    ones = np.ones(4000)
    assert (f(ones, 0) != f(ones, 1)).any()
    assert_allclose(np.unique(f(ones, 0)), [0, 4 / 3])
    assert f(ones, 0).mean() == pytest.approx(1, abs=0.05)


def test_a_loaded_function_takes_what_the_saved_one_did_and_keeps_its_checks(tmp_path):
    def f(x, unused):
        ops.EnforceFinite(x)
        return x

    traced = doppio.function(f).trace(X, X)
    traced.save(tmp_path)
    loaded = doppio.load_function(tmp_path)
    assert loaded.inputs == ["x", "unused"]
    for one in (traced, loaded):
        with pytest.raises(doppio.Error, match="EnforceFinite"):
            one(X * np.nan, X)


def test_a_large_constant_is_held_once():
    def f(x):
        return sum((x @ TABLE).sum() * i for i in range(5))

    net = doppio.function(doppio.grad(f)).trace(X).net
    assert "constant.1" in str(net) and "constant.2" not in str(net)


def test_the_checker_takes_functions():
    from doppio.testing import assert_passes_checks, assert_right_gradients

    @doppio.operator
    def Halved(x):
        return x / 2

    @Halved.gradient
    def _(dy, x):
        return dy

    assert_passes_checks(lambda x: doppio.softmax(x) ** 2, [X])
    assert_right_gradients(doppio.tanh, [X])
    for wrong in (Halved, lambda x: Halved(x).sum()):
        with pytest.raises(AssertionError, match="failed"):
            assert_right_gradients(wrong, [X])
