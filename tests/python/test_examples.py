"""The examples in Python work, and are as short as they would be elsewhere."""

import io
import pathlib
import re
import runpy
import sys
import tokenize

import pytest

ROOT = pathlib.Path(__file__).parents[2]
SELF_CHECKING = ["kalman", "gaussian_process", "physics_informed"]


def test_the_classifier_learns():
    names = runpy.run_path(str(ROOT / "examples/classifier/train.py"))
    assert names["right"].mean() >= 0.865


@pytest.mark.parametrize("name", SELF_CHECKING)
def test_it_meets_its_own_assertions(name):
    runpy.run_path(str(ROOT / "examples" / name / "main.py"))


def test_the_transformer_learns_a_rhyme(tmp_path, monkeypatch, capsys):
    rhyme = "one, two, buckle my shoe; three, four, knock at the door. "
    (tmp_path / "text").write_text(rhyme * 9)
    monkeypatch.setattr(sys, "argv", ["main.py", str(tmp_path / "text"), "150"])
    runpy.run_path(str(ROOT / "examples/character_transformer/main.py"))
    assert rhyme in capsys.readouterr().out


def length(path):
    """Its lines and its tokens, without comments, docstrings and annotations."""
    code = re.sub(r'""".*?"""|from typing.*|(:| ->) Any', "", path.read_text())
    tokens = [
        token
        for token in tokenize.generate_tokens(io.StringIO(code).readline)
        if token.string.strip() and token.type != tokenize.COMMENT
    ]
    return len({token.start[0] for token in tokens}), len(tokens)


@pytest.mark.parametrize("name", [*SELF_CHECKING, "character_transformer"])
def test_it_is_at_most_a_tenth_longer_than_in_jax_or_mlx(name):
    own = length(ROOT / "examples" / name / "main.py")
    theirs = length(ROOT / "tests/examples_elsewhere" / f"{name}.py")
    assert own[0] <= 1.1 * theirs[0] and own[1] <= 1.1 * theirs[1]
