"""Each function gives what NumPy's does: at once, traced, and with open extents."""

import numpy as np
import pytest

import doppio

rng = np.random.default_rng(0)
M = rng.normal(size=(4, 3))
CUBE = rng.normal(size=(3, 4, 5))
SQUARE = rng.normal(size=(2, 4, 4))
SPD = SQUARE @ SQUARE.mT + 4 * np.eye(4)
V = rng.normal(size=4)
INTS = np.array([[7, -7, 0], [3, -2, 9], [1, 1, -4], [5, 6, 8]])
SPECIAL = np.array([0.0, -0.0, 0.5, 1.5, 2.5, -2.5, np.inf, -np.inf, np.nan])
Z = M + 1j * M[::-1]
TYPES = ["float32", "float64", "complex64", "int32", "int64", "uint8", "bool"]


def assert_same(actual, expected):
    if isinstance(expected, tuple | list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected):
            assert_same(*pair)
        return
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    is_single = expected.dtype in ("float32", "complex64")
    tolerance = 1e-5 if is_single else 1e-12
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def check(f, *arrays, expected=None):
    """`f` takes the module, NumPy's or Doppio's, and the arrays."""
    with np.errstate(all="ignore"):
        expected = f(np, *arrays) if expected is None else expected

    def traced(*symbols):
        results = f(doppio, *symbols)
        several = isinstance(expected, tuple | list)
        for y, like in zip(*[r if several else [r] for r in (results, expected)]):
            # What a symbol says of itself is true.
            assert (y.dtype, y.ndim) == (like.dtype, like.ndim)
            for told, real in zip(y.shape, like.shape):
                assert not isinstance(told, int) or told == real
        return results

    function = doppio.function(traced)
    assert_same(function(*arrays), expected)
    for opened in (1, 99):
        specs = [
            doppio.Spec(
                [None if i < opened else n for i, n in enumerate(x.shape)], x.dtype
            )
            for x in arrays
        ]
        assert_same(function.trace(*specs)(*arrays), expected)


UNARY = """negative abs sign floor ceil round square reciprocal sqrt cbrt exp expm1 log
log1p log2 log10 sin cos tan arcsin arccos arctan sinh cosh tanh conj real imag isnan
isinf isfinite logical_not zeros_like ones_like ravel""".split()
BINARY = """add subtract multiply divide floor_divide remainder power maximum minimum
arctan2 logaddexp equal not_equal less less_equal greater greater_equal logical_and
logical_or logical_xor""".split()
REDUCTIONS = "sum mean prod max min all any var std argmax argmin".split()


@pytest.mark.parametrize("name", UNARY)
def test_unary(name):
    for x in (M, M.astype("float32"), SPECIAL):
        check(lambda m, x: getattr(m, name)(x), x)
    assert_same(getattr(doppio, name)(abs(M) / 9), getattr(np, name)(abs(M) / 9))
    if name != "reciprocal":  # NumPy's of an integer is an integer.
        check(lambda m, x: getattr(m, name)(x), INTS)


@pytest.mark.parametrize("name", BINARY)
def test_binary(name):
    def f(m, a, b):
        return getattr(m, name)(a, b)

    check(f, M, M[0])
    check(f, SPECIAL[:, None], SPECIAL)
    check(f, INTS, np.array([2, 3, 1] if name == "power" else [2, -3, 1]))
    check(lambda m, a: f(m, a, 2), M.astype("float32"))
    check(lambda m, a: f(m, 0.3, a), INTS.astype("int32"))


@pytest.mark.parametrize("a", TYPES)
@pytest.mark.parametrize("b", TYPES)
def test_types_are_promoted_as_in_numpy(a, b):
    x, y = np.array([1, 0, 1], a), np.array([1, 1, 0], b)
    check(lambda m, x, y: m.where(x == y, x, y), x, y)
    check(lambda m, x, y: m.concatenate([x, y]), x, y)
    if np.result_type(a, b).itemsize > 1:
        check(lambda m, x, y: x * y, x, y)
    check(lambda m, x, y: x / (y + 1.5), x, y)


def test_bytes_and_bools_are_widened_for_arithmetic():
    assert_same(doppio.add(np.uint8(200), np.uint8(100)), np.int32(300))
    assert_same(doppio.add(np.True_, np.True_), np.int32(2))
    assert_same(doppio.add(np.float16(1), np.float16(2)), np.float32(3))
    with pytest.raises(doppio.Error, match="1099511627776 does not fit int32"):
        doppio.add(np.int32(1), 2**40)


def test_a_constant_keeps_its_digits(tmp_path):
    third = np.full(3, 1 / 3)
    f = doppio.function(lambda x: x * 0.1 + third + 1e-300 + (1 / 3 + 1j / 7)).trace(
        V[:3]
    )
    f.save(tmp_path)
    expected = V[:3] * 0.1 + third + 1e-300 + (1 / 3 + 1j / 7)
    np.testing.assert_allclose(doppio.load_function(tmp_path)(V[:3]), expected, 1e-15)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("axis", [None, 0, -1, (0, -1), ()])
def test_reductions(name, axis):
    if name.startswith("arg") and isinstance(axis, tuple):
        return
    for x in (CUBE, (CUBE * 2).astype("int32"), CUBE > 0):
        for keepdims in (False, True):
            check(lambda m, x: getattr(m, name)(x, axis, keepdims=keepdims), x)


INDEXINGS = [
    np.s_[0], np.s_[-1], np.s_[1, -2, 3], np.s_[:, -1], np.s_[..., 0], np.s_[1:], np.s_[:-1],
    np.s_[-2:], np.s_[-99:99], np.s_[2:1], np.s_[::-1], np.s_[::2, 3:0:-2], np.s_[5:0:-1, -99::-1],
    np.s_[None], np.s_[:, None, ..., None], np.s_[...], np.s_[()], np.s_[[2, -1, 0]],
    np.s_[:, [[0, 1], [3, -4]]], np.s_[[0, 1], [1, -1]], np.s_[[[0], [2]], :, [1, 3, 4]],
    np.s_[0, :, [1, 2]], np.s_[:, 1, [1, 2]], np.s_[:, [1, 2], 0], np.s_[[0, 1], None, [1, 2]],
    np.s_[[True, False, True]], np.s_[:, CUBE[0] > 0], np.s_[CUBE > 0], np.s_[[]],
    np.s_[[True, False, True], :, [0, 1]], np.s_[1:, ..., 1],
]  # fmt: skip


@pytest.mark.parametrize("key", INDEXINGS, ids=range(len(INDEXINGS)))
def test_indexing(key):
    check(lambda m, x: x[key], CUBE)
    changed, added = CUBE.copy(), CUBE.copy()
    changed[key] = 7
    np.add.at(added, key, 2)
    check(lambda m, x: x.at[key].set(7), CUBE, expected=changed)
    check(lambda m, x: x.at[key].add(2), CUBE, expected=added)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


CASES = [
    (lambda m, x, i: x[i], CUBE, np.array([[-1, 0]], "int32")),
    (lambda m, x, i: x[i : i + 2, :i], CUBE, np.array(1)),
    (lambda m, x, i: x[:, i:], CUBE, np.array(-3)),
    (lambda m, x: x[x > 0], CUBE),
    (lambda m, x: x[x[:, 0] > 0, 1:], M),
    (lambda m, x: x[m.arange(x.shape[0]), x.argmax(1)], M),
    (lambda m, x: x.reshape(-1, x.shape[0]).T / x.shape[1], CUBE.astype("float32")),
    (lambda m, x: x.reshape((x.shape[0], 2, -1)).transpose(1, 0, 2).mT, CUBE),
    (lambda m, x: m.moveaxis(x, 0, -1).swapaxes(0, 1).flatten() * x.size, CUBE),
    (lambda m, x: m.expand_dims(x, (0, -1)).squeeze(-1), M),
    (lambda m, x: m.broadcast_to(x[:1], (2, x.shape[0], 3)), M),
    (lambda m, x: m.stack([x, 2 * x], -1), M),
    (lambda m, x, y: m.concatenate([x, y[:, None]], -1), M, V),
    (lambda m, x: m.split(x, 2), M),
    (lambda m, x: m.split(x, [1, -1, 9], axis=1), CUBE),
    (lambda m, x: m.tile(x, (2, 1, 2)), M),
    (lambda m, x: m.pad(x, ((1, 0), (2, 1)), constant_values=0.1), M),
    (lambda m, x: m.pad(x, 2, "reflect") + m.pad(x, (2, 2), "edge"), M),
    (lambda m, x: m.take(x, [1, -1]) + m.take(x, 1, axis=1)[:2], M),
    (lambda m, x: m.take_along_axis(x, m.argsort(x, 1), 1) + m.sort(x, 0), CUBE),
    (lambda m, x: m.flip(x) + m.flip(x, -1) + m.roll(x, -1, 0) + m.roll(x, 14), M),
    (lambda m, x: m.diff(x, 2, 0), M),
    (lambda m, x: (x.cumsum(), x.cumsum(-1), m.cumprod(x, 0)), INTS.astype("int32")),
    (lambda m, x: x.var(1, ddof=1) + x.std(), CUBE.astype("float32")),
    (lambda m, x: m.clip(x, -0.5, None) + x.clip(-1, 0), M),
    (lambda m, x: (x.astype("int32"), x.astype(bool), x.astype("float16")), M * 3),
    (lambda m, x: (~x, x & 6, 5 | x, x ^ x[0], ~(x > 0) & (x < -3)), INTS),
    (lambda m, x: (x**0, x**1, x**3, x**7, x**-2, abs(x) ** 0.5, 2**x), M),
    (lambda m, x: (x**2, x**5, x**2.0, x // 2, -x % 4, 7 / (x + 10)), INTS),
    (lambda m, z: (abs(z), z.conj() * 2j, z.real, z.imag, m.exp(z), z**3, z**0.5), Z),
    (lambda m, z: (z.var(), z.mean(0), z.sum(), z == z[0], m.isfinite(z)), Z),
    (lambda m, x: (m.arange(x.shape[0]), m.arange(1, x.shape[1], 0.5)), M),
    (lambda m, x: (m.linspace(x[0, 0], x[0, 1], 5), m.linspace(x[0], 2, 3)), M),
    (lambda m, x: (m.eye(x.shape[0]), m.eye(2, x.shape[1], dtype="int32")), M),
    (lambda m, x: (m.zeros(x.shape), m.ones(x.shape[0], "int32"), m.full(x.shape, 0.5)), M),
    (lambda m, x: (m.full_like(x, 2), m.full((2, 2), x[0, 0])), M.astype("float32")),
    (lambda m, x: m.asarray([[1, x[0]], [0, 1]]), V),
    (lambda m, x: m.asarray([[x[0], x[1]], (x[2], [1, x[0, 0], 3])]), M),
    (lambda m, a, v: (a @ v, v @ a, v @ v, a @ a[0], M.T @ a), SQUARE, V),
    (lambda m, a, b: (a.T @ b, a.T @ b[:, 0]), INTS.astype("int32"), INTS.astype("int32")),
    (lambda m, a, b: (m.dot(a, b), m.dot(a[0, 0], b), m.dot(a, 2), a.dot(b[0])), SQUARE, CUBE),
    (lambda m, a, b: (m.outer(a, b), m.einsum("ij,i->j", a, b)), M, V),
    (lambda m, x: (x.diagonal(), x.diagonal(1, -1, 0), x.trace(-1, 1, 2)), CUBE),
    (lambda m, x: (m.diag(x), m.diag(x[0]), m.tril(x), m.triu(x, 1), x.trace()), INTS),
]  # fmt: skip


@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_expression(case):
    check(*case)


LINEAR_ALGEBRA = [
    lambda a, b: np.linalg.cholesky(a),
    lambda a, b: np.linalg.inv(a),
    lambda a, b: np.linalg.det(a) / 1000,
    lambda a, b: tuple(np.linalg.slogdet(a)),
    lambda a, b: np.linalg.eigh(a)[0],
    lambda a, b: np.linalg.svd(a[:, 1:], full_matrices=False)[1],
    lambda a, b: abs(np.linalg.qr(a)[1]),
    lambda a, b: (np.linalg.solve(a, b), np.linalg.solve(a, a[0] + b)),
    lambda a, b: (np.linalg.norm(a), np.linalg.norm(a, axis=-1)),
    lambda a, b: (np.fft.fft(a), np.fft.ifft(a, axis=0)),
    lambda a, b: np.where(np.sum(a, axis=0) > b, np.exp(b), np.abs(a[0])),
    lambda a, b: np.concatenate([np.ones((1, 4)), a[0]]) * np.ndim(a),
]


@pytest.mark.parametrize("f", LINEAR_ALGEBRA, ids=range(len(LINEAR_ALGEBRA)))
def test_numpy_s_own_functions_take_symbols(f):
    check(lambda m, a, b: f(a, b), SPD, V)


def test_a_namesake_with_other_conventions_is_refused():
    for f in (np.linalg.trace, np.emath.sqrt, np.median):
        with pytest.raises(TypeError, match="cannot take a symbol"):
            doppio.function(f)(SPD)


def test_functions_that_numpy_lacks():
    factor = np.linalg.cholesky(SPD)
    scores = CUBE @ CUBE.mT / np.sqrt(5) + np.triu(np.full((4, 4), -np.inf), 1)
    labels = np.array([2, 0, 1, 1])
    picked = np.log(softmax(M, 1))[np.arange(4), labels]
    rotation = np.array([[0.0, 1], [-1, 0]])
    for f, arrays, expected in [
        (doppio.softmax, [CUBE], softmax(CUBE, -1)),
        (doppio.softmax, [V], softmax(V, -1)),
        (lambda x: doppio.softmax(x, 1), [CUBE], softmax(CUBE, 1)),
        (lambda x: doppio.log_softmax(x, 0), [CUBE], np.log(softmax(CUBE, 0))),
        (lambda x: doppio.logsumexp(x + 900, 1), [M], np.log(np.exp(M).sum(1)) + 900),
        (doppio.sigmoid, [M], 1 / (1 + np.exp(-M))),
        (doppio.silu, [M], M / (1 + np.exp(-M))),
        (doppio.softplus, [M], np.logaddexp(M, 0)),
        (doppio.relu, [INTS], np.maximum(INTS, 0)),
        (doppio.gelu, [M], M * (1 + doppio.erf(M / np.sqrt(2))) / 2),
        (lambda i: doppio.one_hot(i, 3), [labels], np.eye(3, dtype="float32")[labels]),
        (doppio.cross_entropy, [M, labels], -picked.mean()),
        (doppio.cross_entropy, [M[None], np.eye(3)[labels][None]], -picked.mean()),
        (doppio.cross_entropy, [M[0], labels[0]], -picked[0]),
        (lambda x: doppio.attention(x, x, x, causal=True), [CUBE], softmax(scores, -1) @ CUBE),
        (doppio.cholesky_solve, [factor, V], np.linalg.solve(SPD, V)),
        (doppio.solve_triangular, [factor.mT, V], np.linalg.solve(factor.mT, V)),
        (doppio.least_squares, [M, V], np.linalg.lstsq(M, V)[0]),
        (doppio.expm, [rotation], np.cos(1) * np.eye(2) + np.sin(1) * rotation),
    ]:  # fmt: skip
        check(lambda m, *x: f(*x), *arrays, expected=np.asarray(expected))
        assert_same(f(*arrays), expected)


@pytest.mark.parametrize("dtype, most", [("float32", 10), ("float64", 22)])
def test_logarithms_of_exact_powers_are_exact(dtype, most):
    n = np.arange(-100, 100).astype(dtype)
    assert (doppio.log2(2**n) == n).all()
    tens = np.array([10**i for i in range(most + 1)], dtype)
    assert (doppio.log10(tens) == np.arange(most + 1)).all()
    assert doppio.grad(doppio.log10)(1000.0) == pytest.approx(1 / 1000 / np.log(10))


def test_edges():
    assert doppio.logaddexp(0.0, np.float32(-20)) == pytest.approx(np.exp(-20), 1e-5, 0)
    assert doppio.hessian(lambda x: doppio.logaddexp(x, 0))(0.0) == 0.25
    check(lambda m, z: z**z, np.array([0j, 2j]))
    check(lambda m, x: x < 3_000_000_000, INTS.astype("int32"))
    check(lambda m, x: x.diagonal(), np.ones((0, 1)))
    check(lambda m, x: x[x > 0], CUBE)
    check(lambda m, x, mask: x[mask], CUBE, CUBE[..., 0] > 0)
    check(lambda m, x: x.at[:2].set([[1, 2]]), V, expected=np.r_[1, 2, V[2:]])
    check(
        lambda m, a, b: doppio.mse(a, b),
        M,
        M[::-1],
        expected=((M - M[::-1]) ** 2).mean(),
    )


@pytest.mark.parametrize(
    "f, arrays",
    [
        (lambda a, b: a @ b, [INTS[:2, :1], INTS[:3, :2]]),
        (lambda x: doppio.zeros(x.shape[0] - 5), [V]),
        (lambda x, mask: x[mask], [M, M.T > 0]),
        (lambda x: x.sum(), [np.array([2**63, 5], "uint64")]),
        (doppio.mse, [V[:, None], V]),
        (doppio.mse, [V, V[:1]]),
    ],
)
def test_what_does_not_fit_is_refused_with_open_extents_too(f, arrays):
    specs = [doppio.Spec([None] * x.ndim, x.dtype) for x in arrays]
    with pytest.raises(doppio.Error):
        doppio.function(f).trace(*specs)(*arrays)
