"""A Kalman filter learns its two noises through its loop, and then tracks."""

from typing import Any

import numpy as np

import doppio

F = np.array([[1.0, 1], [0, 1]])  # The state is a position and a speed.
H = np.array([1.0, 0])  # Only the position is seen.
G = np.array([0.5, 1])  # A random push changes both.


def kalman(log_noises: Any, seen: Any) -> Any:
    push, noise = doppio.exp(log_noises)

    def step(state: Any, z: Any) -> Any:
        x, P = state
        x, P = F @ x, F @ P @ F.T + push**2 * np.outer(G, G)
        error, S = z - H @ x, H @ P @ H + noise**2
        K = P @ H / S
        x, P = x + K * error, P - S * doppio.outer(K, K)
        return (x, P), (x[0], doppio.log(S) + error**2 / S)

    _, (positions, costs) = doppio.scan(step, (np.zeros(2), np.eye(2)), seen)
    return positions, costs.mean()


rng = np.random.default_rng(1)
pushes = rng.normal(0, 0.05, 2000)
truth = np.cumsum(np.cumsum(pushes) - pushes / 2)
seen = rng.normal(truth, 0.5)

best = doppio.minimize(lambda p: kalman(p, seen)[1], np.zeros(2)).x
error = np.std(kalman(best, seen)[0] - truth)
print(f"push and noise {np.exp(best).round(3)}, error of the filter {error:.3f}")
assert np.allclose(np.exp(best), [0.05, 0.5], rtol=0.2) and error < 0.35
