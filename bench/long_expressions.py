"""Times the building of a net of 100,000 operators, as long_expressions.cc does."""

import time
from typing import Any

import doppio

for rows in (8, None):
    start, traced = time.perf_counter(), 0.0

    def body(x: Any, w: Any) -> Any:
        global traced
        for i in range(20000):
            x = x + doppio.tanh(x @ w) * (1e-5 * i)
        traced = time.perf_counter()
        return x

    f = doppio.function(body).trace(doppio.Spec((rows, 4)), doppio.Spec((4, 4)))
    end = time.perf_counter()
    print(
        f"{'fixed' if rows else 'open'} rows, {len(f.net.operators)} operators:"
        f" written after {traced - start:.2f} s, a function after {end - start:.2f} s"
    )
