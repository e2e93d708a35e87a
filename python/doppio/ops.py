"""Every registered operator as a function: `ops.Conv(x, w, kernel=3)`.

Inputs go by position or by name, and arguments by name, as `doppio.manual` lists them.
It gives the outputs that are not optional, or with `outputs=N` the first N.
"""

from collections.abc import Callable as _Callable
from typing import Any as _Any

from doppio import _core


def __getattr__(name: str) -> _Callable[..., _Any]:
    def call(*inputs: _Any, **arguments: _Any) -> _Any:
        return _core.apply_operator(name, inputs, arguments)

    try:
        call.__doc__ = _core.manual(name)
    except _core.Error as error:
        raise AttributeError(str(error)) from None
    call.__name__ = call.__qualname__ = name
    return call


def __dir__() -> list[str]:
    return _core.operators()
