"""examples/kalman in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.optimize import minimize

jax.config.update("jax_enable_x64", True)
F = np.array([[1.0, 1], [0, 1]])
H = np.array([1.0, 0])
G = np.array([0.5, 1])


def kalman(log_noises, seen):
    push, noise = jnp.exp(log_noises)

    def step(state, z):
        x, P = state
        x, P = F @ x, F @ P @ F.T + push**2 * np.outer(G, G)
        error, S = z - H @ x, H @ P @ H + noise**2
        K = P @ H / S
        x, P = x + K * error, P - S * jnp.outer(K, K)
        return (x, P), (x[0], jnp.log(S) + error**2 / S)

    _, (positions, costs) = jax.lax.scan(step, (np.zeros(2), np.eye(2)), seen)
    return positions, costs.mean()


rng = np.random.default_rng(1)
pushes = rng.normal(0, 0.05, 2000)
truth = np.cumsum(np.cumsum(pushes) - pushes / 2)
seen = rng.normal(truth, 0.5)

best = minimize(lambda p: kalman(p, seen)[1], jnp.zeros(2), method="BFGS").x
error = np.std(kalman(best, seen)[0] - truth)
print(f"push and noise {np.exp(best).round(3)}, error of the filter {error:.3f}")
assert np.allclose(np.exp(best), [0.05, 0.5], rtol=0.2) and error < 0.35
