"""Functions of expressions that are traced once and then called on arrays."""

import dataclasses
import functools
import inspect
import itertools
import os
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import DTypeLike

from doppio import _core
from doppio._core import Error, GeneratedC, Net, Summary, Workspace
from doppio._core.math import Symbol
from doppio._trees import (
    LEAF,
    Structure,
    flatten,
    flatten_like,
    is_array,
    leaf_names,
    unflatten,
)

Path: TypeAlias = str | os.PathLike[str]

# A function keeps a net for so many sets of shapes, and drops the oldest.
MOST_TRACES = 64


@dataclasses.dataclass(frozen=True)
class Spec:
    """Stands for any array of this shape and type. None is an open extent."""

    shape: Sequence[int | None]
    dtype: DTypeLike = "float32"


def _is_input(value: Any) -> bool:
    """Ints and bools are not, so that they can choose axes, branches and lengths."""
    return isinstance(value, np.ndarray | float | complex | Spec) or is_array(value)


def _type_of(value: Any) -> tuple[tuple[int | None, ...], Any, bool]:
    """Its shape, its type, and whether it is a plain number."""
    if isinstance(value, np.ndarray | np.generic | Spec):
        return tuple(value.shape), value.dtype, False
    shape, dtype = _core.type_of(value)
    return tuple(shape), dtype, isinstance(value, float | complex)


class TracedFunction:
    """One net with its weights, which is called on arrays."""

    def __init__(
        self,
        core: _core.Function,
        result: Structure | None = None,
        inputs_of: Callable[[Any, Any], list[Any]] | None = None,
        places: Sequence[int] = (),
    ) -> None:
        self._core = core
        self._places = places  # Of the results among the outputs, if some repeat.
        count = len(core.outputs)
        self._result = (
            flatten(0 if count == 1 else (0,) * count)[1] if result is None else result
        )
        self._inputs_of = inputs_of

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self._run((self._inputs_of or self._by_name)(args, keywords))

    def _run(self, inputs: list[Any]) -> Any:
        if Symbol in map(type, inputs):
            raise Error(
                "a function that has been traced or loaded takes arrays; on symbols, call the Python function or the layers that it was made of"
            )
        results = self._core(inputs)
        if self._places:
            results = [results[i] for i in self._places]
        return results[0] if self._result is LEAF else unflatten(self._result, results)

    def _by_name(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        if not keywords:
            return list(args)
        rest = self.inputs[len(args) :]
        if keywords.keys() != set(rest):
            raise Error(
                f"the function takes ({', '.join(self.inputs)}), but is given"
                f" {len(args)} arrays by position, and ({', '.join(keywords)}) by name"
            )
        return [*args, *(keywords[name] for name in rest)]

    @property
    def inputs(self) -> list[str]:
        return self._core.inputs

    @property
    def outputs(self) -> list[str]:
        return self._core.outputs

    @property
    def net(self) -> Net:
        return self._core.net

    @property
    def workspace(self) -> Workspace:
        """It holds the weights and the large constants that the net reads."""
        return self._core.model.workspace

    def reset(self) -> None:
        """Returns a model's states to their first values."""
        self._core.reset()

    def summary(self) -> Summary:
        """The table of its operators and layers, with 1 for each open extent."""
        return self.workspace.summarize(self.net, {"*": "1"})

    def save(self, folder: Path) -> None:
        """Writes a folder, for `load_function` and the `doppio` program."""
        self._core.save(folder)

    def export_onnx(self, path: Path | None = None, **options: Any) -> bytes | None:
        """As `doppio.export_onnx`. A state becomes an input and an output."""
        return _core.export_onnx(self.workspace, self.net, path, **options)

    def compile_to_c(self, path: Path | None = None, **options: Any) -> GeneratedC:
        """As `doppio.compile_to_c`, whose `inputs` must fix any open extents."""
        net = self.net
        carry = {k: v for k, v in self._core.model.carry.items() if k in net.inputs}
        return _core.compile_to_c(self.workspace, net, path, carry=carry, **options)

    def __repr__(self) -> str:
        return f"<function ({', '.join(self.inputs)}) -> ({', '.join(self.outputs)})>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self.net._repr_mimebundle_(**options)  # type: ignore[attr-defined]


class Function:
    """What `doppio.function` returns."""

    def __init__(
        self, f: Callable[..., Any], device: str | None, threads: int, seed: int
    ) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f, self._options = f, (device, threads)
        self._seeds = itertools.count(seed << 20)  # Each trace draws other numbers.
        self._traces: dict[Any, TracedFunction] = {}

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if not keywords and all(type(x) is np.ndarray for x in args):
            leaves, structure = list(args), LEAF  # The usual case, without the walk.
        else:
            leaves, structure = flatten((args, keywords), _is_input)
        if _core.is_tracing() or any(type(x) is Symbol for x in leaves):
            return self._f(*args, **keywords)
        key = structure, *map(_type_of, leaves)
        try:
            traced = self._traces.get(key)
        except TypeError as error:
            raise Error(
                f"an argument that is no array must be hashable: {error}"
            ) from None
        if traced is None:
            traced = self._traces[key] = self.trace(*args, **keywords)
            for old in list(self._traces)[:-MOST_TRACES]:
                self._traces.pop(old, None)
        return traced._run(leaves)

    def trace(self, /, *args: Any, **keywords: Any) -> TracedFunction:
        """The net for arguments like these, among which a `Spec` stands for an array."""
        named = self._named(args, keywords)
        leaves, structure = flatten(named, _is_input)
        names: list[str] = []
        for name in leaf_names(structure, ""):
            while name in names:
                name += "_"
            names.append(name)
        result: Structure = LEAF
        outputs: list[str] = []

        def body(symbols: list[Any]) -> list[Any]:
            nonlocal result
            values = list(unflatten(structure, symbols).values())
            given = dict(zip(keywords, values[len(args) :]))
            results, result = flatten(self._f(*values[: len(args)], **given))
            has_keys = len(result) == 3 and not issubclass(result[0], tuple | list)
            outputs.extend(leaf_names(result, "" if has_keys else "y"))
            return results

        def inputs_of(args: Any, keywords: Any) -> list[Any]:
            given = self._named(args, keywords)
            return flatten_like(structure, given, "the arguments")

        inputs = [(name, *_type_of(x)) for name, x in zip(names, leaves)]
        core = _core.Function(body, inputs, outputs, *self._options, next(self._seeds))
        return TracedFunction(core, result, inputs_of)

    def _named(
        self, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> dict[str, Any]:
        names = self._parameters
        named = {
            names[i] if i < len(names) else f"args.{i - len(names)}": x
            for i, x in enumerate(args)
        }
        if twice := named.keys() & keywords.keys():
            raise TypeError(f"the function got {', '.join(twice)} twice")
        return named | dict(keywords)

    @functools.cached_property
    def _parameters(self) -> list[str]:
        try:
            parameters = inspect.signature(self._f).parameters.values()
        except (TypeError, ValueError):  # One of the built-in functions.
            return []
        return [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]

    def __getattr__(self, name: str) -> Any:
        is_of_net = name[:1] != "_" and hasattr(TracedFunction, name)
        advice = f"; take one net first, with .trace(...).{name}" if is_of_net else ""
        raise AttributeError(f"a doppio.function has no {name}{advice}")

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


@overload
def function(
    f: Callable[..., Any],
    /,
    *,
    device: str | None = None,
    threads: int = 0,
    seed: int = 0,
) -> Function: ...


@overload
def function(
    *, device: str | None = None, threads: int = 0, seed: int = 0
) -> Callable[[Callable[..., Any]], Function]: ...


def function(
    f: Callable[..., Any] | None = None,
    /,
    *,
    device: str | None = None,
    threads: int = 0,
    seed: int = 0,
) -> Function | Callable[[Callable[..., Any]], Function]:
    """Turns a function of expressions into a net, once for each set of shapes.

    Arrays and floats are the net's inputs. Other arguments, such as ints and strings,
    are built in, and so is whatever the function reads from outside at that time.
    """
    if f is None:
        return lambda f: Function(f, device, threads, seed)
    return Function(f, device, threads, seed)


def load_function(
    folder: Path, *, device: str | None = None, threads: int = 0
) -> TracedFunction:
    """What `save` wrote. It takes flat arrays, by position or by name."""
    return TracedFunction(_core.Function.load(folder, device, threads))
