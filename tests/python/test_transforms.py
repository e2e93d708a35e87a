"""Derivatives, loops, branches and minima of functions of expressions."""

import collections
import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

import doppio

X = np.array([0.3, -1.2, 2.0])
A = np.random.default_rng(0).normal(size=(3, 3))


def differences(f, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    columns = [(f(x + step) - f(x - step)) / 2e-6 for step in steps]
    return np.moveaxis(columns, 0, -1).reshape(np.shape(columns[0]) + x.shape)


def looped(x):
    last, rows = doppio.scan(lambda h, row: (doppio.tanh(A @ h + row * x), h), x, A)
    return last + rows.sum(0)


def halved(x):
    return doppio.while_loop(
        lambda v: doppio.norm(v) > 0.5, lambda v: doppio.sin(v) / 2, x
    )


FUNCTIONS = [
    lambda x: doppio.softmax(x * x) + doppio.logaddexp(x, x[::-1]),
    lambda x: doppio.cholesky(doppio.outer(x, x) + np.eye(3))[-1],
    lambda x: doppio.asarray(x)[[2, 2, 0]] ** 3 * x.std(),
    lambda x: doppio.sort(x) ** 5 + abs(x) ** x + doppio.diag(x).sum(1) % 0.7,
    lambda x: doppio.solve(A + doppio.diag(x), x),
    lambda x: doppio.cond(x[0] > 0, doppio.sin, doppio.cos, x) * x,
    lambda x: doppio.grad(lambda y: doppio.sum(doppio.sin(x * y)))(x),
    lambda x: doppio.vmap(lambda row, y: doppio.exp(row @ y), (1, None))(A, x),
    looped,
    halved,
]


@pytest.mark.parametrize("f", FUNCTIONS, ids=range(len(FUNCTIONS)))
def test_derivatives_agree_with_differences(f):
    fast = doppio.function(f)
    assert_allclose(f(X), fast(X), rtol=1e-12)
    jacobian = differences(fast, X)
    close = dict(rtol=1e-6, atol=1e-7)
    assert_allclose(doppio.jacobian(f)(X), jacobian, **close)
    assert_allclose(doppio.jvp(f, [X], [A[0]])[1], jacobian @ A[0], **close)
    assert_allclose(doppio.vjp(f, [X], A[0])[1][0], A[0] @ jacobian, **close)

    def total(x):
        return fast(x).sum()

    gradient = doppio.function(doppio.grad(total))
    assert_allclose(gradient(X), jacobian.sum(0), **close)
    assert_allclose(gradient.trace(doppio.Spec([None], float))(X), gradient(X))
    assert_allclose(doppio.hessian(total)(X), differences(gradient, X), **close)


def test_an_outer_variable_is_a_constant_to_an_inner_derivative():
    assert doppio.grad(lambda x: x * doppio.grad(lambda y: x + y)(x))(3.0) == 1
    assert doppio.grad(lambda x: x * doppio.grad(lambda y: x * y)(2.0))(3.0) == 6
    third = doppio.grad(doppio.grad(doppio.grad(doppio.sin)))
    assert_allclose(third(0.5), -np.cos(0.5))


def test_gradients_are_nested_as_the_arguments_are():
    Pair = collections.namedtuple("Pair", "a b")

    @dataclasses.dataclass(frozen=True)
    class Line:
        slope: float
        name: str

    def loss(p, x, scale=1):
        return scale * (p["w"].a * x + p["line"].slope ** 2).sum(), {"count": x.size}

    p = {"w": Pair(X.astype("float32"), [1.0]), "line": Line(3.0, "first")}
    both = doppio.value_and_grad(loss, (0, 1), has_aux=True)
    (value, aux), (dp, dx) = both(p, np.ones(3), scale=2)
    assert_allclose(value, 2 * (X.sum() + 27), rtol=1e-6)
    assert aux == {"count": 3}
    assert dp["w"].a.dtype == "float32" and list(dp["w"].a) == [2, 2, 2]
    assert dp["w"].b == [0] and dp["line"] == Line(36, "first")
    assert_allclose(dx, 2 * X, rtol=1e-6)
    assert doppio.tree_map(lambda a, b: a - b, p, dp)["line"].slope == -33


def test_stop_gradient():
    assert doppio.grad(lambda x: x * doppio.stop_gradient(x))(3.0) == 3


def test_scan():
    xs = np.arange(4, dtype="float32")
    total, sums = doppio.scan(lambda c, x: (c + x, c + x), 0.0, xs)
    assert total.dtype == "float32" and list(sums) == [0, 1, 3, 6]
    assert list(doppio.scan(lambda c, x: (c + x, c), 0, xs, reverse=True)[1]) == [
        6,
        5,
        3,
        0,
    ]
    state, none = doppio.scan(
        lambda s, _: ({"b": s["a"] + s["b"], "a": s["b"]}, None),
        {"a": 0, "b": 1},
        length=10,
    )
    assert state == {"a": 55, "b": 89} and none is None
    any_length = doppio.function(
        lambda x: doppio.scan(lambda c, x: (1, c * x), 2, x)[1]
    )
    traced = any_length.trace(doppio.Spec([None]))
    assert list(traced(xs + 1)) == [2, 2, 3, 4] and traced(xs[:0]).shape == (0,)

    def product(x, every):
        return doppio.scan(lambda c, x: (c * x, None), 1.0, x, checkpoint_every=every)[
            0
        ]

    assert list(doppio.grad(product)(xs + 1, 2)) == [24, 12, 8, 6]


def test_a_while_loop_may_grow_its_values():
    def fibonacci(limit):
        def step(x):
            return doppio.concatenate([x, x[-2:].sum(keepdims=True)])

        return doppio.while_loop(lambda x: x[-1] < limit, step, np.array([1, 1]))

    f = doppio.function(fibonacci)
    assert list(f(np.array(10))) == [1, 1, 2, 3, 5, 8, 13] and list(f(np.array(0))) == [
        1,
        1,
    ]


def test_only_the_branch_that_is_taken_runs():
    f = doppio.function(
        lambda a: doppio.cond(a[0, 0] > 0, lambda: doppio.cholesky(a)[0, 0], lambda: 0)
    )
    assert f(4 * np.eye(2, dtype="float32")) == 2
    assert f(-np.eye(2, dtype="float32")).dtype == "float32"


def test_minimize():
    def rosenbrock(p, steepness):
        return steepness * (p["y"] - p["x"] ** 2) ** 2 + (1 - p["x"]) ** 2

    best = doppio.minimize(rosenbrock, {"x": -1.2, "y": 1.0}, args=(100,))
    assert_allclose([best.x["x"], best.x["y"]], 1, rtol=1e-6)
    assert (
        best.loss < 1e-12
        and best.losses[0] == pytest.approx(24.2)
        and len(best.losses) < 100
    )
    slow = doppio.minimize(
        lambda x: (x * x).sum(), X, optimizer="sgd", learning_rate=0.25, steps=2
    )
    assert_allclose(slow.x, X / 4)
    assert slow.loss == pytest.approx((X @ X) / 16)


def escape(x):
    inside = []
    doppio.grad(lambda y: inside.append(y) or y.sum())(x)
    return inside[0] + 1


@pytest.mark.parametrize(
    "f, message",
    [
        (doppio.grad(lambda x: x), r"real scalar, but returns float64 \[3\]"),
        (doppio.grad(lambda x: (x.sum(), x)), "has_aux"),
        (lambda x: doppio.grad(lambda i: i * 1.0)(2), "only floats"),
        (doppio.grad(lambda x: x.sum(), 1), "argnums"),
        (lambda x: doppio.jvp(doppio.sin, [x], [x[1:]]), r"tangent 0 must be float64 \[3\]"),
        (lambda x: doppio.scan(lambda c, r: (c[1:], r), x, x), r"starts as float64 \[3\]"),
        (lambda x: doppio.scan(lambda c, r: (c + r, r), np.float32(0), x), "makes it float64"),
        (lambda x: doppio.scan(lambda c, r: ((c, c), r), x, x), r"\(array, array\) is not like array"),
        (lambda x: doppio.scan(lambda c, r: c, x, x), "a pair"),
        (lambda x: doppio.scan(lambda c, r: (c, r), 0, (x, x[1:])), "one length"),
        (lambda x: doppio.scan(lambda c, r: (c, r), 0, x, length=2), "one length"),
        (lambda x: doppio.while_loop(lambda v: v > 0, lambda v: v, x), r"one bool, but is bool \[3\]"),
        (lambda x: doppio.cond(True, lambda: x, lambda: x[0]), "in one branch"),
        (lambda x: doppio.minimize(lambda y: (x * y).sum(), X), "another model or function"),
        (escape, "a function that has returned"),
    ],
)  # fmt: skip
def test_mistakes(f, message):
    with pytest.raises(doppio.Error, match=message):
        doppio.function(f)(X)
    assert doppio.add(1, 2) == 3  # Nothing is still being traced.


def noisy(x):
    return x * doppio.normal_like(x)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: doppio.cond(x > 0, noisy, lambda x: x, x),
        lambda x: doppio.scan(lambda c, _: (c + noisy(x), None), x, length=4)[0],
        lambda x: doppio.scan(
            lambda c, _: (noisy(c), None), x, length=5, checkpoint_every=2
        )[0],
        lambda x: doppio.while_loop(
            lambda v: v[1] < 3,
            lambda v: (v[0] * doppio.uniform_like(x), v[1] + 1),
            (x, 0),
        )[0],
    ],
)
def test_a_gradient_sees_the_random_numbers_of_its_value(f):
    value, slope = doppio.value_and_grad(f)(1.0)  # Each is linear in x.
    assert value != 1 and slope == pytest.approx(value)


def test_minimize_gives_the_best_point_and_says_whether_it_has_arrived():
    wild = doppio.minimize(
        lambda x: (x * x).sum(), X, optimizer="sgd", learning_rate=2, steps=3
    )
    assert (wild.x == X).all() and wild.loss == wild.losses[0] and not wild.converged
    assert doppio.minimize(lambda k: (k - 0.5) ** 2, 2).converged
    assert not doppio.minimize(lambda k: doppio.cosh(k), 9, steps=2).converged
    with pytest.raises(doppio.Error, match="a constant, holds NaN"):
        doppio.minimize(lambda k: (k * X * np.nan).sum(), 1.0)


def test_a_nest_as_one_vector():
    vector, unravel = doppio.ravel_tree({"a": 2.0, "b": [A.astype("float32")]})
    assert vector.shape == (10,) and unravel(vector)["b"][0].dtype == "float32"
    curvature = doppio.hessian(lambda v: unravel(v)["a"] * unravel(v)["b"][0][0, 1])(
        vector
    )
    assert list(zip(*curvature.nonzero())) == [(0, 2), (2, 0)]


def test_a_dataclass_keeps_what_is_no_field():
    @dataclasses.dataclass
    class Scaled:
        w: float
        scale = 1.0

        def __post_init__(self):
            self.scale = 3.0

    assert doppio.function(lambda p: p.w * p.scale)(Scaled(2.0)) == 6
