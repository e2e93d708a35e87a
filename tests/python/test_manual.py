import re
import runpy
from pathlib import Path
from typing import Any

from numpy.testing import assert_allclose

ROOT = Path(__file__).parents[2]


def names_left_by(name: str) -> dict[str, Any]:
    page = (ROOT / "docs" / name).read_text()
    names: dict[str, Any] = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    return names


def test_the_code_in_the_manual_runs() -> None:
    names = names_left_by("python.md")
    assert_allclose(names["workspace"]["y"], 4)
    assert_allclose(names["onnx_logits"], names["scores"])
    assert names["loss"] < 0.2
    assert names["held_out_loss"] < 0.2
    assert_allclose(names["surprise"], [1])
    names["test_tt_contraction"]()


def test_the_code_for_an_operator_of_ones_own_runs() -> None:
    names = names_left_by("custom-operators.md")
    assert_allclose(names["workspace"]["x_grad"], [1, 2])
    assert_allclose(names["found"], [2, 3])


def test_the_classifier_learns() -> None:
    names = runpy.run_path(str(ROOT / "examples/classifier/train.py"))
    assert names["right"].mean() >= 0.865
