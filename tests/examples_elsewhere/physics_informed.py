"""examples/physics_informed in JAX, with Flax's layers."""

import jax
import jax.numpy as jnp
import numpy as np
from flax.linen import Dense, Sequential
from jax.flatten_util import ravel_pytree
from jax.scipy.optimize import minimize

jax.config.update("jax_enable_x64", True)
net = Sequential([Dense(16), jnp.tanh, Dense(16), jnp.tanh, Dense(1)])
start, unravel = ravel_pytree(net.init(jax.random.key(0), jnp.zeros(2)))


def u(t, x, w):
    learnt = net.apply(unravel(w), jnp.stack([t, x], -1))[..., 0]
    return jnp.sin(np.pi * x) + t * x * (1 - x) * learnt


def residual(t, x, w):
    return jax.grad(u, 0)(t, x, w) - jax.grad(jax.grad(u, 1), 1)(t, x, w) / 10


def loss(w):
    return (jax.vmap(residual, (0, 0, None))(ts, xs, w) ** 2).mean()


ts, xs = np.random.default_rng(0).uniform(size=(2, 256))
best = minimize(loss, start.astype(float), method="BFGS", options={"maxiter": 300}).x
exact = np.exp(-(np.pi**2) * ts / 10) * np.sin(np.pi * xs)
error = abs(u(ts, xs, best) - exact).max()
print(f"largest error {error:.1e}")
assert error < 1e-3
