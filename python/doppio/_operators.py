"""Operators written in Python with NumPy. docs/custom-operators.md is the guide."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from doppio._core import Error, Operator, define_operator
from doppio._exceptions import add_note

Function: TypeAlias = Callable[..., Any]
Inputs: TypeAlias = list[NDArray[Any] | None]  # None is one that is left out.
Keywords: TypeAlias = dict[str, Any]
TensorType: TypeAlias = tuple[Sequence[int], str]


class Port(NamedTuple):
    name: str
    optional: bool = False
    variadic: bool = False


def _takes(function: Function) -> Callable[[Keywords], Keywords]:
    """Picks the keywords that a function names, so that it need not name all."""
    parameters = inspect.signature(function).parameters.values()
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        return dict
    names = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}
    return lambda given: {name: given[name] for name in names & given.keys()}


def _stand_in(shape: Sequence[int], dtype: str) -> NDArray[Any]:
    """Zeros suit indices. Numbers in (0, 1) suit logarithms, roots and solves."""
    if np.dtype(dtype).kind not in "fc":
        return np.zeros(shape, dtype)
    return np.random.default_rng(0).uniform(0.1, 0.9, shape).astype(dtype)


class Definition:
    """What the library calls for one operator. Subclasses know the functions."""

    class Mistake(Exception):
        """It becomes a doppio.Error that names the operator's place."""

    type: str
    doc: str
    inputs: list[Port]
    outputs: list[Port]
    keywords: dict[str, inspect.Parameter]
    gradient_of = ""

    def output_types(
        self, types: list[TensorType | None], given: Keywords
    ) -> list[TensorType]:
        raise NotImplementedError

    def run(self, inputs: Inputs, given: Keywords) -> list[Any]:
        raise NotImplementedError

    def misfit(self, output: int, actual: str, expected: str) -> str:
        """The message for a result that is not as `output_types` said."""
        raise NotImplementedError

    def register(self, gradient: "Gradient | None" = None) -> None:
        keywords = [
            (
                p.name,
                p.default is p.empty,
                p.default if isinstance(p.default, int | float | str) else None,
            )
            for p in self.keywords.values()
        ]
        define_operator(
            self,
            self.type,
            self.doc,
            self.inputs,
            self.outputs,
            keywords,
            self.gradient_of,
            gradient.type if gradient else "",
            gradient is not None and gradient.reads_outputs,
        )

    def complete(self, given: Keywords) -> Keywords:
        """Adds the defaults, and restores the booleans that a net holds as ints."""
        values = {}
        for name, parameter in self.keywords.items():
            value = values[name] = given.get(name, parameter.default)
            is_flag = isinstance(parameter.default, bool)
            if name in given and (is_flag or parameter.annotation in (bool, "bool")):
                values[name] = bool(value)
        return values

    def split(self, result: Any, count: int, source: str, advice: str) -> list[Any]:
        """One array stands for itself, and several come in a tuple or a list."""
        several = isinstance(result, tuple) or (count > 1 and isinstance(result, list))
        results = list(result) if several else [result]
        if len(results) != count:
            values = "1 value" if len(results) == 1 else f"{len(results)} values"
            raise self.Mistake(f"{source} returned {values}, not {count}; {advice}")
        return results


class Forward(Definition):
    def __init__(
        self,
        function: Function,
        name: str,
        outputs: int | Sequence[str],
        shapes: Function | None,
    ) -> None:
        if not name.isidentifier():
            raise Error(f"{name!r} cannot name an operator; give one with name=")
        self.type = name
        self.doc = inspect.getdoc(function) or "It is written in Python."
        self.function, self.shapes = function, shapes
        self.inputs, self.keywords = [], {}
        for p in inspect.signature(function).parameters.values():
            if p.kind is p.KEYWORD_ONLY:
                self.keywords[p.name] = p
            elif p.kind is p.VAR_KEYWORD:
                raise Error(f"{name} must name its arguments, but takes **{p.name}")
            elif p.default is p.empty or p.default is None:
                variadic = p.kind is p.VAR_POSITIONAL
                optional = p.default is None or (variadic and bool(self.inputs))
                self.inputs.append(Port(p.name, optional, variadic))
            else:
                raise Error(
                    f"{name} takes {p.name} by position, so it is an input, whose only"
                    " default can be None; put it after a * to make it an argument"
                )
        if isinstance(outputs, int):
            outputs = ["y"] if outputs == 1 else [f"y{i}" for i in range(outputs)]
        self.outputs = [
            Port(port) for port in ([outputs] if isinstance(outputs, str) else outputs)
        ]
        if not self.inputs or not self.outputs:
            raise Error(f"{name} needs at least one input and one output")

    def run(self, inputs: Inputs, given: Keywords) -> list[Any]:
        result = self.function(*inputs, **self.complete(given))
        advice = "say how many there are with doppio.operator(outputs=)"
        results = self.split(result, len(self.outputs), "the function", advice)
        if any(result is None for result in results):
            raise self.Mistake("the function returned None in place of an array")
        return results

    def output_types(
        self, types: list[TensorType | None], given: Keywords
    ) -> list[TensorType]:
        if self.shapes:
            return self._types_by_rule(self.shapes, types, given)
        try:
            with np.errstate(all="ignore"):
                results = self.run([t and _stand_in(*t) for t in types], given)
        except Exception as error:
            add_note(
                error,
                "The inputs were stand-ins, on which Doppio finds the outputs' shapes."
                " If the function needs certain values, give it a shape rule with"
                " doppio.operator(shapes=).",
            )
            raise
        return [(y.shape, y.dtype.name) for y in map(np.asarray, results)]

    def _types_by_rule(
        self, rule: Function, types: list[TensorType | None], given: Keywords
    ) -> list[TensorType]:
        # These have a shape and a type, but take no memory.
        inputs = [t and np.broadcast_to(np.zeros((), t[1]), t[0]) for t in types]
        inputs += [None] * (sum(not p.variadic for p in self.inputs) - len(inputs))
        result = rule(*inputs, **_takes(rule)(self.complete(given)))
        count = len(self.outputs)
        advice = "give a shape or an array for each output"
        results = (
            [result]
            if count == 1
            else self.split(result, count, "the shape rule", advice)
        )
        dtypes = [t[1] for t in types if t] or ["float32"]
        floats = [dtype for dtype in dtypes if np.dtype(dtype).kind in "fc"]
        return [self._as_type(result, (floats or dtypes)[0]) for result in results]

    def _as_type(self, result: Any, dtype: str) -> TensorType:
        if hasattr(result, "shape") and hasattr(result, "dtype"):
            return tuple(result.shape), np.dtype(result.dtype).name
        if not isinstance(result, tuple | list) or not all(
            isinstance(extent, int | np.integer) and extent >= 0 for extent in result
        ):
            raise self.Mistake(
                f"the shape rule must give a shape or an array, got {result!r}"
            )
        return [int(extent) for extent in result], dtype

    def misfit(self, output: int, actual: str, expected: str) -> str:
        text = f"the function returned {actual} for {self.outputs[output].name}, but"
        if self.shapes:
            return f"{text} the shape rule says {expected}"
        return (
            f"{text} {expected} on stand-in inputs; shapes and types may depend only"
            " on those of the inputs, and on the arguments"
        )


class Gradient(Definition):
    """It takes the outputs' gradients, perhaps the outputs, and then the inputs."""

    def __init__(self, forward: Definition, function: Function) -> None:
        if any(port.variadic for port in forward.outputs):
            raise Error(f"{forward.type} has any number of outputs, so no gradient")
        self.type, self.gradient_of = forward.type + "Gradient", forward.type
        self.doc = inspect.getdoc(function) or ""
        self.forward, self.function, self.taken = forward, function, _takes(function)
        self.keywords = forward.keywords
        signature = inspect.signature(function)
        self.reads_outputs = (
            "output" in signature.parameters and "output" not in self.keywords
        )
        seeds = [Port(port.name + "_grad") for port in forward.outputs]
        saved = [Port(port.name) for port in forward.outputs if self.reads_outputs]
        self.first_input = len(seeds) + len(saved)
        self.inputs = seeds + saved + forward.inputs
        self.outputs = [
            Port(p.name + "_grad", True, p.variadic) for p in forward.inputs
        ]
        self.fixed_inputs = sum(not port.variadic for port in forward.inputs)

        names = [port.name for port in seeds + forward.inputs]
        keywords = self.taken(dict.fromkeys(self.keywords))
        if self.reads_outputs:
            keywords["output"] = None
        try:
            signature.bind(*names, **keywords)
        except TypeError as error:
            raise Error(
                f"the gradient of {forward.type} must take ({', '.join(names)}), and"
                f" by keyword only its arguments and `output`: {error}"
            ) from None

    def output_types(
        self, types: list[TensorType | None], given: Keywords
    ) -> list[TensorType]:
        inputs = self._forward_inputs(types)
        return [t or ((), "float32") for t in inputs]

    def _forward_inputs(self, operands: list[Any]) -> list[Any]:
        inputs = operands[self.first_input :]
        return inputs + [None] * (self.fixed_inputs - len(inputs))

    def run(self, inputs: Inputs, given: Keywords) -> list[Any]:
        count = len(self.forward.outputs)
        keywords = self.taken(self.complete(given))
        if self.reads_outputs:
            saved = inputs[count : self.first_input]
            keywords["output"] = saved[0] if count == 1 else tuple(saved)
        xs = self._forward_inputs(inputs)
        result = self.function(*inputs[:count], *xs, **keywords)
        advice = "give one for each input, or None where it is zero"
        gradients = self.split(result, len(xs), "the gradient function", advice)
        return [self._like(x, gradient) for x, gradient in zip(xs, gradients)]

    @staticmethod
    def _like(x: NDArray[Any] | None, gradient: Any) -> NDArray[Any]:
        if x is None:
            return np.zeros((), "float32")
        if gradient is None or x.dtype.kind not in "fc":
            return np.zeros_like(x)
        # A float64 constant widens a product, which is no mistake in a gradient.
        array = np.asarray(gradient)
        if np.can_cast(array.dtype, x.dtype, "same_kind"):
            return array.astype(x.dtype, copy=False)
        return array

    def misfit(self, output: int, actual: str, expected: str) -> str:
        port = self.forward.inputs[min(output, len(self.forward.inputs) - 1)]
        return f"the gradient function returned {actual} for {port.name}, which is {expected}"


class PythonOperator:
    """What `doppio.operator` returns. Calling it on arrays calls the function."""

    type: str
    """The name under which nets know it."""

    def __init__(self, definition: Definition, function: Function) -> None:
        definition.register()
        functools.update_wrapper(self, function, updated=())
        self.type = definition.type
        self._definition, self._function = definition, function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()):
            if hasattr(value, "__doppio_apply__"):
                return value.__doppio_apply__(self.type, args, kwargs)
        return self._function(*args, **kwargs)

    def gradient(self, function: Function) -> "PythonOperator":
        """Decorates the backward function, which becomes an operator too.

        It takes the gradient of each output and then the inputs. By keyword it may
        take any of the arguments, and `output`, the forward result. It returns the
        gradient of each input, or None where that is zero.
        """
        definition = Gradient(self._definition, function)
        backward = PythonOperator(definition, function)
        self._definition.register(definition)
        return backward

    def as_operator(self, inputs: int) -> Operator:
        """One use of it on so many inputs, with its arguments' defaults."""
        outputs = [port.name for port in self._definition.outputs]
        return Operator(self.type, [f"input{i}" for i in range(inputs)], outputs)

    def __reduce__(self) -> str:
        # By name, as a function is.
        return self._function.__qualname__

    def __repr__(self) -> str:
        return f"<operator {self.type}{inspect.signature(self._function)}>"


@overload
def operator(
    function: Function,
    /,
    *,
    name: str | None = None,
    outputs: int | Sequence[str] = 1,
    shapes: Function | None = None,
) -> PythonOperator: ...


@overload
def operator(
    *,
    name: str | None = None,
    outputs: int | Sequence[str] = 1,
    shapes: Function | None = None,
) -> Callable[[Function], PythonOperator]: ...


def operator(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    outputs: int | Sequence[str] = 1,
    shapes: Function | None = None,
) -> PythonOperator | Callable[[Function], PythonOperator]:
    """Registers a NumPy function as an operator, by default under its own name.

    Its positional parameters are the inputs, and its keyword-only ones the arguments.
    Its results must depend on nothing else. `outputs` is their number or their names.

    `shapes` takes what the function takes, and returns each output's shape, or an
    array of its shape and type. Without it the function is run on stand-in inputs.
    """

    def decorate(function: Function) -> PythonOperator:
        own_name = name or str(getattr(function, "__name__", function))
        return PythonOperator(Forward(function, own_name, outputs, shapes), function)

    return decorate if function is None else decorate(function)
