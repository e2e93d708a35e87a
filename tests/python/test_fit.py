import signal
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import doppio

X = np.random.default_rng(0).normal(size=(64, 2))
DATA = {"x": X, "target": X @ [[0.5], [-0.25]] + 0.1}
NET = doppio.Net()
NET.add("FC", ["x", "w", "b"], "y")
NET.add("SquaredL2Distance", ["y", "target"], "errors")
NET.add("AveragedLoss", "errors", "loss")


def untrained() -> doppio.Workspace:
    workspace = doppio.Workspace()
    workspace.feed_parameters({"w": np.zeros((1, 2)), "b": np.zeros(1)})
    return workspace


def fit(workspace: doppio.Workspace, **options: Any) -> doppio.FitResult:
    options = {"data": DATA, "batch_size": 16, "learning_rate": 0.1, **options}
    return doppio.fit(workspace, NET, "loss", **options)


def test_it_finds_the_line_and_reports(tmp_path: Path) -> None:
    workspace = untrained()
    reports: list[doppio.FitReport] = []
    result = fit(
        workspace,
        validation=DATA,
        epochs=75,
        on_report=reports.append,
        output=tmp_path / "w.npz",
        log=tmp_path / "log.csv",
    )
    assert (result.steps, result.finished) == (300, True)
    assert_allclose(workspace["w"], [[0.5, -0.25]], atol=1e-4)
    assert_equal(doppio.read_tensors(tmp_path / "w.npz"), workspace.parameters())
    assert [str(r) for r in reports] == [str(r) for r in result.reports]
    log = np.loadtxt(tmp_path / "log.csv", delimiter=",", skiprows=1)
    assert_allclose(log[:, 4], [r.measures["validation loss"] for r in reports])


def test_data_may_be_in_files(tmp_path: Path) -> None:
    expected = untrained()
    fit(expected)
    doppio.write_tensors(tmp_path / "both.npz", DATA)
    for name, array in DATA.items():
        np.save(tmp_path / name, array)
    for data in (
        str(tmp_path / "both.npz"),
        [tmp_path / "x.npy", tmp_path / "target.npy"],
        {"x": str(tmp_path / "x.npy"), "target": DATA["target"]},
    ):
        fit(workspace := untrained(), data=data)
        assert_equal(workspace.parameters(), expected.parameters())


@pytest.mark.parametrize("optimizer", ["adam", "kfac"])
def test_a_resumed_run_is_an_unbroken_one(optimizer: str, tmp_path: Path) -> None:
    options = {"optimizer": optimizer, "steps": 10, "schedule": "cosine"}
    fit(unbroken := untrained(), **options)
    options |= {"checkpoint": tmp_path / "run.npz", "resume": True}
    seen: list[doppio.FitProgress] = []
    result = fit(
        untrained(), on_step=seen.append, should_stop=lambda: len(seen) == 3, **options
    )
    assert [p.step for p in seen] == [1, 2, 3] and not result.finished
    starts: list[object] = []
    fit(resumed := untrained(), on_start=lambda *news: starts.append(news), **options)
    assert starts == [(["w", "b"], 3)]
    assert_equal(resumed.parameters(), unbroken.parameters())


def test_ctrl_c_saves_the_run(tmp_path: Path) -> None:
    workspace = untrained()
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        fit(
            workspace,
            steps=10**9,
            report_period=10**9,
            checkpoint=tmp_path / "run.npz",
            on_start=lambda *_: signal.setitimer(signal.ITIMER_REAL, 0.2),
        )
    signal.signal(signal.SIGALRM, earlier)
    saved = doppio.read_tensors(tmp_path / "run.npz")
    assert saved["doppio/step"] == workspace["doppio/step"] > 0
    assert_equal(saved["w"], workspace["w"])


def test_a_callback_may_read_the_workspace_but_not_write() -> None:
    workspace = untrained()
    seen = []
    fit(workspace, on_step=lambda _: seen.append(workspace["b"]))
    assert_equal(seen[3:], [workspace["b"]])
    with pytest.raises(doppio.Error, match="can only read"):
        fit(workspace, on_step=lambda _: workspace.seed(1))


def test_changes_are_logged_or_refused(
    tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    workspace = untrained()
    options = {"checkpoint": tmp_path / "run.npz", "resume": True}
    fit(workspace, **options)
    fit(workspace, epochs=2, learning_rate=0.5, **options)
    [record] = caplog.records
    assert "it was 0.1, and is now 0.5" in record.message
    with pytest.raises(doppio.Error, match=r"another `batch_size` \(16\)"):
        fit(workspace, batch_size=8, **options)


def test_data_may_be_an_open_archive_but_not_a_tuple(tmp_path: Path) -> None:
    np.savez(tmp_path / "data.npz", x=DATA["x"], target=DATA["target"])
    by_dict, by_archive = untrained(), untrained()
    doppio.fit(by_dict, NET, "loss", DATA)
    doppio.fit(by_archive, NET, "loss", np.load(tmp_path / "data.npz"))
    assert_equal(by_archive["w"], by_dict["w"])
    arrays: Any = tuple(DATA.values())
    with pytest.raises(doppio.Error, match="dict from names"):
        doppio.fit(untrained(), NET, "loss", arrays)
