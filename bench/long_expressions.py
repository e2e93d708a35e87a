"""Times the building of a net of 100,000 operators, as long_expressions.cc does."""

import time
from typing import Any

import numpy as np

import doppio


def body(x: Any, w: Any) -> Any:
    for i in range(20000):
        x = x + doppio.tanh(x @ w) * (1e-5 * i)
    return x


def measure(rows: int | None) -> None:
    start = time.perf_counter()
    f = doppio.function(body).trace(doppio.Spec((rows, 4)), doppio.Spec((4, 4)))
    built = time.perf_counter() - start
    f(np.zeros((8, 4)), np.zeros((4, 4)))
    called = time.perf_counter() - start
    print(
        f"{'fixed' if rows else 'open'} rows, {len(f.net.operators)} operators:"
        f" a net after {built:.2f} s, a result after {called:.2f} s"
    )


measure(8)
measure(None)
