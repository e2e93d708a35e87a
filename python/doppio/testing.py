"""The checker as assertions, for pytest, unittest and Hypothesis.

Each takes an operator and an array for each input that it names. A reference gets
those arrays, with floats widened to double precision, and returns the output or a
tuple of the outputs. Without one, the operator is held to its own. A check that
was asked for by name fails if it had nothing to compare.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from numpy.typing import ArrayLike

from doppio._core import Operator, run_checks

__all__ = [
    "assert_agrees_across_devices",
    "assert_matches_reference",
    "assert_passes_checks",
    "assert_right_gradients",
]

# Has pytest show the caller's line rather than these.
__tracebackhide__ = True

Reference: TypeAlias = Callable[..., ArrayLike | Sequence[ArrayLike]]


def _require(passed: bool, report: str) -> None:
    if not passed:
        raise AssertionError("\n" + report)


def assert_matches_reference(
    op: Operator, inputs: Sequence[ArrayLike], reference: Reference | None = None
) -> None:
    """The outputs are the reference's, to within rounding."""
    _require(*run_checks("reference", op, inputs, reference))


def assert_agrees_across_devices(op: Operator, inputs: Sequence[ArrayLike]) -> None:
    """Every device here, on one thread and on several, gives the CPU's outputs."""
    _require(*run_checks("device", op, inputs, None))


def assert_right_gradients(op: Operator, inputs: Sequence[ArrayLike]) -> None:
    """The backward pass agrees with differences, for every float input and output."""
    _require(*run_checks("gradient", op, inputs, None))


def assert_passes_checks(
    op: Operator, inputs: Sequence[ArrayLike], reference: Reference | None = None
) -> None:
    """All of the above that apply, and second derivatives too."""
    _require(*run_checks(None, op, inputs, reference))
