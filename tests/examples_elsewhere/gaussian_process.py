"""examples/gaussian_process in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from scipy.optimize import minimize

jax.config.update("jax_enable_x64", True)


def kernel(p, a, b):
    return jnp.exp(2 * p[1] - ((a[:, None] - b) / jnp.exp(p[0])) ** 2 / 2)


def factor(p, x):
    return jnp.linalg.cholesky(kernel(p, x, x) + jnp.exp(2 * p[2]) * np.eye(len(x)))


def cost(p, x, y):
    L = factor(p, x)
    return y @ cho_solve((L, True), y) / 2 + jnp.log(L.diagonal()).sum()


def predict(p, x, y, new):
    k = kernel(p, x, new)
    weights = cho_solve((factor(p, x), True), k)
    return y @ weights, jnp.sqrt(jnp.exp(2 * p[1]) - (k * weights).sum(0))


x, new = np.linspace(-3, 3, 200), np.linspace(-2, 5, 8)
y = np.random.default_rng(1).normal(np.sin(2 * x), 0.1)

best = minimize(jax.value_and_grad(cost), np.zeros(3), args=(x, y), jac=True).x
mean, deviation = predict(best, x, y, new)
print(f"length, signal and noise {np.exp(best)}\n{mean}\n+- {deviation}")
assert abs(np.exp(best[2]) - 0.1) < 0.02
assert (abs(mean - np.sin(2 * new)) < 3 * deviation).all()
