from typing import Any

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.typing import NDArray

import doppio
from doppio.testing import (
    assert_agrees_across_devices,
    assert_matches_reference,
    assert_passes_checks,
    assert_right_gradients,
)

sizes = st.integers(5, 20)
SQUARE = doppio.Operator("Sqr", "X", "Y")


@settings(deadline=None, max_examples=10)
@given(d=sizes, k=sizes, m=sizes, n=sizes)
def test_tt_contraction(d: int, k: int, m: int, n: int) -> None:
    random = np.random.default_rng(0).random
    inputs = [random((k, m), np.float32), random((d, k, n), np.float32)]
    op = doppio.Operator("TTContraction", ["A", "B"], "C", K=k, M=m, N=n)
    assert_matches_reference(op, inputs, lambda a, b: (a.T @ b).ravel())
    assert_agrees_across_devices(op, inputs)
    assert_right_gradients(op, inputs)


def test_a_reference_gets_doubles_and_may_give_several_outputs() -> None:
    def halves(x: NDArray[Any]) -> list[NDArray[Any]]:
        assert x.dtype == np.float64
        return np.split(x, 2)

    op = doppio.Operator("Split", "X", ["A", "B"], axis=0)
    assert_passes_checks(op, [np.arange(6, dtype=np.float32)], halves)


def test_complex_cholesky() -> None:
    op = doppio.Operator("Cholesky", "A", "L")
    assert_passes_checks(op, [[[4, 1 - 2j], [1 + 2j, 6]]], np.linalg.cholesky)


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (lambda x: x * x * 1.0001, r"Y\[0\] is 1, but the reference has 1.0001"),
        (lambda x: x[:1], r"Y has shape \[2\], but the reference has \[1\]"),
        (lambda x: (x * x, x), "there are 1 outputs, but the reference has 2"),
        (lambda x: (), "nothing to compare"),
    ],
)
def test_a_disagreement_fails(reference: Any, words: str) -> None:
    with pytest.raises(AssertionError, match=words):
        assert_matches_reference(SQUARE, [[1.0, 2.0]], reference)


def test_a_skipped_check_fails() -> None:
    with pytest.raises(AssertionError, match="gradient.* skipped"):
        assert_right_gradients(doppio.Operator("Add", ["A", "B"], "C"), [[1], [2]])


def test_a_mistake_in_the_reference_is_raised_as_it_is() -> None:
    with pytest.raises(ZeroDivisionError):
        assert_passes_checks(SQUARE, [[1.0]], lambda x: 1 // 0)


def test_the_inputs_must_be_the_operators() -> None:
    with pytest.raises(doppio.Error, match="names 1 inputs, but 2 tensors"):
        assert_matches_reference(SQUARE, [[1.0], [2.0]])
