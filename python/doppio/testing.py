"""The checker as assertions, for pytest, unittest and Hypothesis.

Each takes an Operator, or a function of expressions, and an array for each of its
inputs. A reference gets
those arrays, with floats widened to double precision, and returns the output or a
tuple of the outputs. Without one, the operator is held to its own. A check that
was asked for by name fails if it had nothing to compare.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from doppio._core import Operator, check_net, run_checks
from doppio._functions import function
from doppio._operators import PythonOperator

__all__ = [
    "assert_agrees_across_devices",
    "assert_matches_reference",
    "assert_passes_checks",
    "assert_right_gradients",
]

# Has pytest show the caller's line rather than these.
__tracebackhide__ = True

Subject: TypeAlias = Operator | Callable[..., Any]
Reference: TypeAlias = Callable[..., ArrayLike | Sequence[ArrayLike]]


def _check(
    only: str | None,
    op: Subject,
    inputs: Sequence[ArrayLike],
    reference: Reference | None,
) -> None:
    if isinstance(op, PythonOperator):
        op = op.as_operator(len(inputs))
    if isinstance(op, Operator):
        passed, report = run_checks(only, op, inputs, reference)
    elif reference or only == "reference":
        raise TypeError(
            "only an operator has a reference; compare a function's results"
        )
    else:
        f = function(op).trace(*map(np.asarray, inputs))
        for name, array in zip(f.inputs, inputs):
            f.workspace[name] = array
        checked = check_net(f.workspace, f.net, checks=only)
        is_compared = any(
            r.verdict == "passed"
            for row in checked.results.values()
            for r in row.values()
        )
        passed, report = checked.passed and is_compared, repr(checked)
    if not passed:
        raise AssertionError("\n" + report)


def assert_matches_reference(
    op: Subject, inputs: Sequence[ArrayLike], reference: Reference | None = None
) -> None:
    """The outputs are the reference's, to within rounding."""
    _check("reference", op, inputs, reference)


def assert_agrees_across_devices(op: Subject, inputs: Sequence[ArrayLike]) -> None:
    """Every device here, on one thread and on several, gives the CPU's outputs."""
    _check("device", op, inputs, None)


def assert_right_gradients(op: Subject, inputs: Sequence[ArrayLike]) -> None:
    """The backward pass agrees with differences, for every float input and output."""
    _check("gradient", op, inputs, None)


def assert_passes_checks(
    op: Subject, inputs: Sequence[ArrayLike], reference: Reference | None = None
) -> None:
    """All of the above that apply, and second derivatives too."""
    _check(None, op, inputs, reference)
