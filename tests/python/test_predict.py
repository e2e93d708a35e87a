from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import doppio

NET = doppio.Net()
NET.add("FC", ["x", "w", "b"], "scores")


def model(w: list[list[float]]) -> doppio.Workspace:
    workspace = doppio.Workspace()
    workspace.feed_parameters({"w": np.array(w), "b": np.zeros(2)})
    return workspace


def test_it_joins_the_batches(tmp_path: Path) -> None:
    x = np.random.default_rng(0).normal(size=(7, 2))
    workspace = model([[1.0, 2.0], [3.0, 4.0]])
    expected = x @ [[1, 3], [2, 4]]
    result = doppio.predict(
        workspace, NET, {"x": x, "labels": np.zeros(7)}, batch_size=3
    )
    assert list(result) == ["scores"]
    assert_allclose(result["scores"], expected)
    assert doppio.predict(workspace, NET, {"x": x}, output=tmp_path / "y.npy") == {}
    assert_allclose(np.load(tmp_path / "y.npy"), expected)
    with pytest.raises(doppio.Error, match='"x"'):
        doppio.predict(workspace, NET, {"y": x})


def test_it_learns_from_a_table_and_answers_in_text(tmp_path: Path) -> None:
    keys = [f"{i:03}" for i in range(20)]
    sizes = ["größer" if i % 2 else "small" for i in range(20)]
    rows = [f"{keys[i]},{i % 2 - 0.5},{i % 3},{sizes[i]}" for i in range(20)]
    table = tmp_path / "t.csv"
    table.write_text("\n".join(["key,a,b,size", *rows]), encoding="utf-8")
    workspace = model([[0.0, 0.0], [0.0, 0.0]])
    result = doppio.fit(
        workspace,
        NET,
        "cross_entropy(scores, size)",
        table,
        ids="key",
        validation_split=0.25,
        learning_rate=0.1,
        epochs=500,
        patience=20,
        monitor="accuracy",
    )
    assert result.finished
    assert result.steps == result.best_step + 20
    for data in (table, {"x": f"{table}[a:b]"}):
        predictions = doppio.predict(workspace, NET, data, ids="key")
        assert predictions["key"] == keys
        assert predictions["size"] == sizes
