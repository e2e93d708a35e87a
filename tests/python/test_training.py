from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import doppio

X = np.random.default_rng(0).normal(size=(64, 2))
BATCHES = doppio.Batches({"x": X, "target": X @ [[0.5], [-0.25]] + 0.1}, 16, seed=1)


def regression() -> tuple[doppio.Workspace, doppio.Net]:
    workspace, net = doppio.Workspace(), doppio.Net()
    workspace.feed_parameters({"w": np.zeros((1, 2)), "b": np.zeros(1)})
    net.add("FC", ["x", "w", "b"], "y")
    net.add("SquaredL2Distance", ["y", "target"], "errors")
    net.add("AveragedLoss", "errors", "loss")
    BATCHES.feed(0, workspace)
    return workspace, net


def train(trainer: doppio.Trainer, workspace: doppio.Workspace, steps: int) -> None:
    while trainer.steps < steps:
        BATCHES.feed(trainer.steps, workspace)
        trainer.step()


@pytest.mark.parametrize(
    "optimizer",
    ["sgd", "adam", "adagrad", "kfac", doppio.Kfac(curvature="exact", damping=0.01)],
)
def test_each_optimizer_finds_the_line(optimizer: str | doppio.Kfac) -> None:
    workspace, net = regression()
    trainer = doppio.Trainer(workspace, net, "loss", optimizer, learning_rate=0.1)
    train(trainer, workspace, 300)
    assert_allclose(workspace["w"], [[0.5, -0.25]], atol=1e-4)
    assert_allclose(workspace["b"], [0.1], atol=1e-4)


def test_a_step_of_sgd_on_paper() -> None:
    workspace, net = regression()
    workspace["x"], workspace["target"] = [[1.0, 2.0]], [[4.0]]
    trainer = doppio.Trainer(
        workspace, net, "loss", "sgd", learning_rate=0.5, frozen="b", outputs="y"
    )
    assert trainer.parameters == ["w"]
    assert trainer.step(rate_factor=0.25) == 8
    assert_equal(workspace.parameters(), {"w": [[0.5, 1]], "b": [0]})
    assert workspace["y"] == 0


def test_a_resumed_run_is_an_unbroken_one(tmp_path: Path) -> None:
    workspace, net = regression()
    trainer = doppio.Trainer(workspace, net, "loss")
    train(trainer, workspace, 5)
    workspace.save_checkpoint(tmp_path / "run.npz")
    train(trainer, workspace, 10)
    resumed = doppio.Workspace()
    resumed.load_checkpoint(tmp_path / "run.npz")
    train(doppio.Trainer(resumed, net, "loss"), resumed, 10)
    assert_equal(resumed.parameters(), workspace.parameters())


def test_notices_are_logged(caplog: pytest.LogCaptureFixture) -> None:
    workspace, net = regression()
    doppio.Trainer(workspace, net, "loss", doppio.Kfac(damping=0))
    [record] = caplog.records
    assert record.name == "doppio" and "raised the damping" in record.message


def test_mistakes() -> None:
    workspace, net = regression()
    with pytest.raises(doppio.Error, match="one of sgd, adam, adagrad, kfac"):
        doppio.Trainer(workspace, net, "loss", "lion")
    with pytest.raises(doppio.Error, match="count from 0"):
        BATCHES.feed(-1, workspace)
    workspace["target"] = np.full((16, 1), np.nan)
    with pytest.raises(doppio.Error, match='"target" holds NaN'):
        doppio.Trainer(workspace, net, "loss").step()
    assert not workspace["w"].any()
