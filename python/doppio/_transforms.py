"""Derivatives, loops and branches, of functions whose arguments may be nested."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from doppio import _core
from doppio._core import Error, math
from doppio._trees import Structure, flatten, flatten_like, tree_map, unflatten

Function: TypeAlias = Callable[..., Any]
Numbers: TypeAlias = int | Sequence[int]


class _Flat:
    """A function of one nest as one of flat lists. It notes its result's nesting."""

    result: Structure

    def __init__(self, function: Function, argument: Any) -> None:
        self.function = function
        self.leaves, self.argument = flatten(argument)

    def __call__(self, leaves: list[Any]) -> list[Any]:
        results, self.result = flatten(self.function(unflatten(self.argument, leaves)))
        return results


def _by(argnums: Numbers, f: Function, args: Sequence[Any], keywords: Any) -> _Flat:
    """The function of only the arguments that it is differentiated by."""
    places = [argnums] if isinstance(argnums, int) else list(argnums)
    chosen = {i % len(args) for i in places if -len(args) <= i < len(args)}
    if len(chosen) < len(places):
        raise Error(f"argnums={argnums} does not suit {len(args)} positional arguments")

    def partial(variables: Any) -> Any:
        whole = list(args)
        for i, x in zip(places, [variables] if isinstance(argnums, int) else variables):
            whole[i] = x
        return f(*whole, **keywords)

    if isinstance(argnums, int):
        return _Flat(partial, args[argnums])
    return _Flat(partial, tuple(args[i] for i in places))


def value_and_grad(
    f: Function, argnums: Numbers = 0, has_aux: bool = False
) -> Function:
    """A function that gives f's scalar and its gradient by the arguments `argnums`.

    With `has_aux`, f returns its scalar and anything else, and that pair is the value.
    """

    def checked(*args: Any, **keywords: Any) -> Any:
        result = f(*args, **keywords)
        if has_aux != isinstance(result, tuple | list) or (
            has_aux and len(result) != 2
        ):
            raise Error(
                "grad: the function must return a scalar, or with has_aux a pair"
            )
        if flatten(result[0] if has_aux else result)[1]:
            raise Error(f"grad: the function must return a scalar, got {result!r}")
        return result

    @functools.wraps(f, updated=())
    def both(*args: Any, **keywords: Any) -> Any:
        flat = _by(argnums, checked, args, keywords)
        values, gradients = _core.value_and_grad(flat, flat.leaves)
        return unflatten(flat.result, values), unflatten(flat.argument, gradients)

    return both


def grad(f: Function, argnums: Numbers = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient, or with `has_aux` that and f's second result."""
    both = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def gradient(*args: Any, **keywords: Any) -> Any:
        value, gradients = both(*args, **keywords)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def jacobian(f: Function, argnums: Numbers = 0) -> Function:
    """A function that gives the Jacobian, with the result's axes and then the argument's."""

    @functools.wraps(f, updated=())
    def derivative(*args: Any, **keywords: Any) -> Any:
        flat = _by(argnums, f, args, keywords)
        blocks, count = _core.jacobians(flat, flat.leaves), len(flat.leaves)
        if count == 0:
            raise Error("jacobian: there is no array to differentiate by")
        rows = [blocks[i : i + count] for i in range(0, len(blocks), count)]
        return unflatten(flat.result, [unflatten(flat.argument, row) for row in rows])

    return derivative


def hessian(f: Function, argnums: Numbers = 0) -> Function:
    """A function that gives the second derivatives of f's scalar."""
    return jacobian(grad(f, argnums), argnums)


def _spread(f: Function, primals: Sequence[Any]) -> _Flat:
    if not isinstance(primals, tuple | list):
        raise Error("the primals are the function's arguments, in a tuple or a list")
    return _Flat(lambda args: f(*args), tuple(primals))


def jvp(
    f: Function, primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[Any, Any]:
    """f(*primals), and its derivative as the primals move along the tangents."""
    flat = _spread(f, primals)
    along = flatten_like(flat.argument, tangents, "jvp: the tangents")
    values, derivatives = _core.jvp(flat, flat.leaves, along)
    return unflatten(flat.result, values), unflatten(flat.result, derivatives)


def vjp(f: Function, primals: Sequence[Any], cotangents: Any) -> tuple[Any, Any]:
    """f(*primals), and the primals' gradients, given those of the result."""
    flat = _spread(f, primals)
    seeds, structure = flatten(cotangents)

    def in_their_order(leaves: list[Any]) -> list[Any]:
        result = f(*unflatten(flat.argument, leaves))
        return flatten_like(structure, result, "vjp: the result and its cotangents")

    values, gradients = _core.vjp(in_their_order, flat.leaves, seeds)
    return unflatten(structure, values), unflatten(flat.argument, gradients)


def scan(
    f: Function,
    init: Any,
    xs: Any = None,
    length: Any = None,
    *,
    reverse: bool = False,
    checkpoint_every: int = 0,
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each row x of xs, or `length` times.

    Returns the last carry and the stack of all y. With `checkpoint_every`, a gradient
    keeps one carry in so many and computes the others again.
    """
    carried, carry = flatten(init)
    sequences, row = flatten(xs)
    if any(isinstance(x, int | float | complex) for x in sequences):
        raise Error("scan: xs holds plain numbers; make an array of a list of them")
    count, rows = len(carried), len(sequences)
    stacked: Structure = ()
    if length is not None:
        sequences.append(math.arange(length))

    def step(leaves: list[Any]) -> list[Any]:
        nonlocal stacked
        x = unflatten(row, leaves[count : count + rows])
        result = f(unflatten(carry, leaves[:count]), x)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise Error(
                "scan: the function must return a pair: the carry, and y or None"
            )
        ys, stacked = flatten(result[1])
        return flatten_like(carry, result[0], "scan: the next carry") + ys

    results = _core.scan(step, carried, sequences, reverse, checkpoint_every)
    return unflatten(carry, results[:count]), unflatten(stacked, results[count:])


def vmap(f: Function, in_axes: int | Sequence[int | None] = 0) -> Function:
    """A function that maps f over an axis of each argument, or none where that is None.

    The results are stacked along their first axis. It runs as a scan, row after row.
    """

    @functools.wraps(f, updated=())
    def mapped(*args: Any) -> Any:
        axes = [in_axes] * len(args) if isinstance(in_axes, int) else in_axes
        if len(axes) != len(args):
            raise Error(f"vmap: in_axes={in_axes} does not suit {len(args)} arguments")
        sequences = {
            i: tree_map(functools.partial(math.moveaxis, source=axis, destination=0), x)
            for i, (x, axis) in enumerate(zip(args, axes))
            if axis is not None
        }

        def step(_: None, rows: dict[int, Any]) -> tuple[None, Any]:
            return None, f(*(rows.get(i, x) for i, x in enumerate(args)))

        return scan(step, None, sequences)[1]

    return mapped


def while_loop(condition: Function, step: Function, init: Any) -> Any:
    """Runs `value = step(value)` while `condition(value)`. Extents may change."""
    leaves, structure = flatten(init)

    def following(x: list[Any]) -> list[Any]:
        value = step(unflatten(structure, x))
        return flatten_like(structure, value, "while_loop: the next value")

    last = _core.while_loop(
        lambda x: [condition(unflatten(structure, x))], following, leaves
    )
    return unflatten(structure, last)


def cond(condition: Any, if_true: Function, if_false: Function, *operands: Any) -> Any:
    """`if_true(*operands) if condition else if_false(*operands)`. Only that one runs."""
    first = _Flat(lambda _: if_true(*operands), None)

    def second(_: list[Any]) -> list[Any]:
        return flatten_like(first.result, if_false(*operands), "cond: the results")

    results = _core.cond(condition, first, second)
    return unflatten(first.result, results)


class Minimum(NamedTuple):
    x: Any
    loss: float
    """At x."""
    converged: bool
    """Whether L-BFGS stopped because no step lowered the loss any further."""
    losses: list[float]
    """Before each step."""

    def __repr__(self) -> str:
        return (
            f"Minimum(x={self.x!r}, loss={self.loss}, converged={self.converged},"
            f" after {len(self.losses)} steps)"
        )


def minimize(
    f: Function,
    x0: Any,
    args: Sequence[Any] = (),
    *,
    optimizer: str = "lbfgs",
    steps: int = 100,
    learning_rate: float | None = None,
    device: str | None = None,
    threads: int = 0,
) -> Minimum:
    """Lowers the scalar f(x, *args) from x0, which may be nested.

    L-BFGS stops before its `steps` are over once a step no longer lowers the loss.
    """
    given = args if isinstance(args, tuple | list) else (args,)
    flat = _Flat(lambda x: f(x, *given), x0)
    x, loss, converged, losses = _core.minimize(
        flat, flat.leaves, optimizer, steps, learning_rate, device, threads
    )
    return Minimum(unflatten(flat.argument, x), loss, converged, losses)
