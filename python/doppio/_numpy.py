"""Lets NumPy's functions take symbols, by way of Doppio's of the same names."""

from collections.abc import Callable
from typing import Any

import numpy as np

from doppio._core import math

_ALIASES = {
    "absolute": "abs",
    "amax": "max",
    "amin": "min",
    "around": "round",
    "conjugate": "conj",
    "true_divide": "divide",
    "expit": "sigmoid",
}


def _counterpart(f: Callable[..., Any]) -> Callable[..., Any]:
    name = f.__name__
    # NumPy has several of some names, such as linalg.trace, with other conventions.
    namesakes = (getattr(m, name, None) for m in (np, np.linalg, np.fft))
    is_known = next(filter(callable, namesakes), None) is f or name in ("erf", "expit")
    own: Callable[..., Any] | None = getattr(math, _ALIASES.get(name, name), None)
    if own is None or not is_known:
        raise TypeError(
            f"{name} cannot take a symbol; use Doppio's own functions, or make it an"
            " operator with doppio.operator"
        )
    return own


def ufunc(f: np.ufunc, method: str, /, *inputs: Any, **keywords: Any) -> Any:
    if "out" in keywords:
        raise TypeError("an array cannot hold a symbol, so write a = a + x for a += x")
    if method != "__call__":
        return NotImplemented
    return _counterpart(f)(*inputs, **keywords)


def function(f: Callable[..., Any], types: Any, args: Any, keywords: Any) -> Any:
    if f in (np.shape, np.ndim, np.size) and len(args) == 1 and not keywords:
        return getattr(args[0], f.__name__)
    return _counterpart(f)(*args, **keywords)
