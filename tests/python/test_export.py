from pathlib import Path

import numpy as np
import pytest

import doppio


def test_an_exported_net_takes_any_batch(tmp_path: Path) -> None:
    random = np.random.default_rng(0)
    w, x = (random.standard_normal((n, 4), "float32") for n in [4, 3])
    workspace = doppio.Workspace()
    workspace["w"] = w
    net = doppio.Net([doppio.Operator("Dense", ["x", "w"], "y")])
    path = tmp_path / "model.onnx"
    doppio.export_onnx(workspace, net, path, inputs={"x": (None, 4)})

    y = doppio.Session(path).run({"x": x})["y"]
    np.testing.assert_allclose(y, x @ w, rtol=1e-5, atol=1e-6)
    same = doppio.export_onnx(workspace, net, inputs={"x": "?x4:float32"})
    assert same == path.read_bytes()
    with pytest.raises(doppio.Error, match="5 features"):
        doppio.export_onnx(workspace, net, inputs={"x": (None, 5)})
