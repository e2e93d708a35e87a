"""Fits a Gaussian process to noisy samples of sin(2 x) by its marginal likelihood."""

from typing import Any

import numpy as np

import doppio


def kernel(p: Any, a: Any, b: Any) -> Any:
    return doppio.exp(2 * p[1] - ((a[:, None] - b) / doppio.exp(p[0])) ** 2 / 2)


def factor(p: Any, x: Any) -> Any:
    return doppio.cholesky(kernel(p, x, x) + doppio.exp(2 * p[2]) * np.eye(len(x)))


def cost(p: Any, x: Any, y: Any) -> Any:
    """p has the logarithms of the length, the signal and the noise."""
    L = factor(p, x)
    return y @ doppio.cholesky_solve(L, y) / 2 + doppio.log(L.diagonal()).sum()


def predict(p: Any, x: Any, y: Any, new: Any) -> Any:
    k = kernel(p, x, new)
    weights = doppio.cholesky_solve(factor(p, x), k)
    return y @ weights, doppio.sqrt(doppio.exp(2 * p[1]) - (k * weights).sum(0))


x, new = np.linspace(-3, 3, 200), np.linspace(-2, 5, 8)
y = np.random.default_rng(1).normal(np.sin(2 * x), 0.1)

best = doppio.minimize(cost, np.zeros(3), args=(x, y)).x
mean, deviation = predict(best, x, y, new)
print(f"length, signal and noise {np.exp(best)}\n{mean}\n+- {deviation}")
assert abs(np.exp(best[2]) - 0.1) < 0.02
assert (abs(mean - np.sin(2 * new)) < 3 * deviation).all()
