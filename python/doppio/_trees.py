"""Arrays nested in tuples, lists, dicts and dataclasses, as flat lists."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from doppio._core import Error, math
from doppio._core.math import Symbol

# LEAF, or (type, keys, children) for a container, or (type, value) for anything else.
Structure: TypeAlias = tuple[Any, ...]
LEAF: Structure = ()


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | Symbol | np.generic | memoryview) or (
        not isinstance(value, type)
        and any(hasattr(value, a) for a in ("__array__", "__dlpack__", "buffer_info"))
    )


def is_operand(value: Any) -> bool:
    return isinstance(value, int | float | complex) or is_array(value)


def _items(tree: Any) -> dict[Any, Any] | None:
    if isinstance(tree, tuple | list):
        return dict(enumerate(tree))
    if isinstance(tree, dict):
        return tree
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        fields = {f.name: getattr(tree, f.name) for f in dataclasses.fields(tree)}
        return fields | getattr(tree, "__dict__", {})
    return None


def flatten(
    tree: Any, is_leaf: Callable[[Any], bool] = is_operand
) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []

    def visit(node: Any) -> Structure:
        if is_leaf(node):
            leaves.append(node)
            return LEAF
        items = _items(node)
        if items is None:
            return type(node), node
        return type(node), tuple(items), tuple([visit(v) for v in items.values()])

    return leaves, visit(tree)


def flatten_like(structure: Structure, tree: Any, what: str) -> list[Any]:
    """A list may stand for a tuple, and a dict's keys may come in any order."""
    if structure is LEAF:
        if is_operand(tree):
            return [tree]
    elif len(structure) == 2:
        if not is_array(tree) and tree == structure[1]:
            return []
    elif (items := _items(tree)) is not None and items.keys() == set(structure[1]):
        pairs = zip(structure[1], structure[2])
        return [
            x for key, child in pairs for x in flatten_like(child, items[key], what)
        ]
    given = _text(flatten(tree, is_array)[1])
    raise Error(f"{what}: {given} is not like {_text(structure)}")


def unflatten(structure: Structure, leaves: Sequence[Any]) -> Any:
    return _built(structure, iter(leaves))


def _built(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is LEAF:
        return next(leaves)
    if len(structure) == 2:
        return structure[1]
    kind, keys, children = structure
    values = [_built(child, leaves) for child in children]
    if issubclass(kind, dict):
        return dict(zip(keys, values))
    if issubclass(kind, tuple | list):
        return kind(*values) if hasattr(kind, "_fields") else kind(values)
    # Its __init__ may check or convert what it is given.
    instance = object.__new__(kind)
    for key, value in zip(keys, values):
        object.__setattr__(instance, key, value)
    return instance


def leaf_names(structure: Structure, stem: str) -> list[str]:
    """Such as params.w, and y0 for the first of a tuple y."""
    if structure is LEAF:
        return [stem]
    if len(structure) == 2:
        return []
    kind, keys, children = structure
    names = []
    for key, child in zip(getattr(kind, "_fields", None) or keys, children):
        is_first_number = isinstance(key, int) and not stem[-1:].isdigit()
        own = f"{stem}{key}" if is_first_number or not stem else f"{stem}.{key}"
        names += leaf_names(child, own)
    return names


class _Array:
    def __repr__(self) -> str:
        return "array"


def _text(structure: Structure) -> str:
    return repr(_built(structure, iter(_Array, None)))


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Applies a function to each array of a nest, and to its like in the others."""
    leaves, structure = flatten(tree)
    rest = [flatten_like(structure, other, "tree_map") for other in others]
    return unflatten(structure, [function(*same) for same in zip(leaves, *rest)])


def ravel_tree(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """All the numbers of a nest as one vector, and the function that undoes that."""
    leaves, structure = flatten(tree)
    arrays = [math.asarray(leaf) for leaf in leaves]

    def unravel(vector: Any) -> Any:
        parts, end = [], 0
        for like in arrays:
            start, end = end, end + like.size
            parts.append(vector[start:end].reshape(like.shape).astype(like.dtype))
        return unflatten(structure, parts)

    return math.concatenate([math.ravel(x) for x in arrays]), unravel
