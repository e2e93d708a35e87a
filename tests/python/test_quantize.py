from pathlib import Path

import numpy as np
import pytest

import doppio


def test_the_report_tells_the_error_of_the_written_model(tmp_path: Path) -> None:
    random = np.random.default_rng(0)
    w, x = (random.standard_normal((n, 64), "float32") for n in [64, 3])
    np.savez(tmp_path / "w.npz", w=w)
    np.savez(tmp_path / "x.npz", x=x)
    net, output = tmp_path / "net.pbtxt", tmp_path / "q.pbtxt"
    net.write_text('op { type: "Dense" input: ["x", "w"] output: "y" }')
    with pytest.raises(doppio.Error, match="weights_output"):
        doppio.quantize(net, output, weights=tmp_path / "w.npz")

    report = doppio.quantize(
        net,
        output,
        bits=4,
        weights=tmp_path / "w.npz",
        weights_output=tmp_path / "q.npz",
        inputs=tmp_path / "x.npz",
    )
    y = doppio.Session(output, tmp_path / "q.npz").run({"x": x})["y"]
    error = np.linalg.norm(y - x @ w) / np.linalg.norm(x @ w)
    assert 0.01 < error < 0.15
    assert report["outputs"][0]["error"] == pytest.approx(error, rel=1e-3)
    assert report["bytes"] == {"before": w.nbytes, "after": w.nbytes * 5 // 32}
