from pathlib import Path
from typing import Any

import numpy as np

import doppio
from doppio import Net, Operator


def classifier() -> tuple[doppio.Workspace, Net, dict[str, Any]]:
    random = np.random.default_rng(0)
    workspace = doppio.Workspace()
    shapes = {"w1": (4, 16), "w2": (16, 2)}
    workspace.feed_parameters(
        {
            name: random.standard_normal(shape, "float32")
            for name, shape in shapes.items()
        }
    )
    x = random.normal(size=(60, 4)).astype(np.float32)
    layers = [
        Operator("Dense", ["x", "w1"], "h", activation="tanh"),
        Operator("Dense", ["h", "w2"], "y"),
    ]
    return workspace, Net(layers), {"x": x, "labels": x[:, :3].argmax(1)}


def test_adapters_and_a_new_output_layer_learn_another_task(tmp_path: Path) -> None:
    workspace, net, data = classifier()
    before = workspace["w1"]
    net = doppio.replace_output_layer(workspace, net, "y", 3)
    net = doppio.add_lora(workspace, net, 2)
    result = doppio.fit(
        workspace,
        net,
        "cross_entropy(y, labels)",
        data,
        epochs=200,
        learning_rate=0.03,
        micro_batch=25,
        output=tmp_path / "exported.onnx",
    )
    assert result.reports[-1].measures["accuracy"] > 0.95
    assert np.array_equal(workspace["w1"], before)
    assert set(doppio.fetch_adapters(workspace, net)) == {
        "w2",
        "w1.lora_A",
        "w1.lora_B",
    }

    adapted = doppio.predict(workspace, net, data)["y"]
    merged = doppio.predict(workspace, doppio.merge_lora(workspace, net), data)["y"]
    exported = doppio.Session(tmp_path / "exported.onnx").run({"x": data["x"]})["y"]
    assert np.allclose(merged, adapted, atol=1e-4)
    assert np.allclose(exported, adapted, atol=1e-4)


def test_a_trainer_tunes_an_onnx_file(tmp_path: Path) -> None:
    workspace, net, data = classifier()
    source, tuned = tmp_path / "source.onnx", tmp_path / "tuned.onnx"
    doppio.export_onnx(workspace, net, source, inputs={"x": (None, 4)})
    workspace = doppio.Workspace()
    net = workspace.load(source)
    workspace["x"], workspace["t"] = data["x"], data["x"][:, :2]
    trainer = doppio.Trainer(workspace, net, "mse(y, t)", trained="*2")
    assert (trainer.parameters, trainer.fixed) == (["w2"], [])
    first = trainer.step()
    doppio.save_tuned_onnx(workspace, net, source, tuned)
    y = doppio.Session(tuned).run({"x": data["x"]})["y"]
    assert np.isclose(np.mean((y - data["x"][:, :2]) ** 2), trainer.step())
    assert trainer.step() < first
    assert doppio.add_loss(workspace, net, "mse(y, t)").accuracy == ""
