"""A net solves the heat equation u_t = u_xx / 10, from the equation alone."""

from typing import Any

import numpy as np

import doppio
from doppio.layers import Dense, Sequential

net = Sequential(Dense(16, "tanh"), Dense(16, "tanh"), Dense(1))


def u(t: Any, x: Any) -> Any:
    """It is sin(pi x) at t = 0, and 0 at both ends, whatever the net gives."""
    learnt = net(doppio.stack([t, x], -1))[:, 0]
    return doppio.sin(np.pi * x) + t * x * (1 - x) * learnt


def d(f: Any, i: int) -> Any:
    """Rows do not meet, so the gradient of their sum has each row's derivative."""
    return doppio.grad(lambda t, x: f(t, x).sum(), i)


model = doppio.Model(dtype="float64")
t, x = model.input("t", [None]), model.input("x", [None])
loss = ((d(u, 0)(t, x) - d(d(u, 1), 1)(t, x) / 10) ** 2).mean()

ts, xs = np.random.default_rng(0).uniform(size=(2, 256))
model.fit(loss, {"t": ts, "x": xs}, "lbfgs", steps=300)
exact = np.exp(-(np.pi**2) * ts / 10) * np.sin(np.pi * xs)
error = abs(model.predict(u(t, x), t=ts, x=xs) - exact).max()
print(f"largest error {error:.1e}")
assert error < 1e-3
