"""Small models and data, for fixtures to write into a page's folder."""

from pathlib import Path

import numpy as np

import doppio

FEATURES = 32
RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, "float32")


def write_classifier(features: int = FEATURES, classes: int = 2) -> None:
    """Writes model.pbtxt, init.pbtxt, weights.npz, model.onnx, and their data.

    The net takes `x` and `labels`, and has `logits`, `loss` and `accuracy`. The ONNX
    model ends at `logits`. The data are train.npz, test.npz, batch.npz, x.npz, x.npy
    and labels.npy.
    """
    init = doppio.Net()
    for layer, shape in [(1, [64, features]), (2, [classes, 64])]:
        init.add("XavierFill", [], f"w{layer}", shape=shape)
        init.add("ConstantFill", [], f"b{layer}", shape=shape[:1])
    init.write("init.pbtxt")
    Path("model.pbtxt").write_text(
        """op { type: "FC" input: ["x", "w1", "b1"] output: "hidden" }
        op { type: "Relu" input: "hidden" output: "hidden" }
        op { type: "FC" input: ["hidden", "w2", "b2"] output: "logits" }
        op { type: "SoftmaxWithLoss" input: ["logits", "labels"] output: ["p", "loss"] }
        op { type: "Accuracy" input: ["logits", "labels"] output: "accuracy" }
        external_output: "logits"
        """
    )
    workspace = doppio.Workspace()
    net = workspace.load("model.pbtxt", init="init.pbtxt")
    doppio.write_tensors("weights.npz", workspace.parameters())
    doppio.export_onnx(workspace, net, "model.onnx", inputs={"x": (None, features)})
    for name, rows in [("train", 1024), ("test", 128), ("batch", 8)]:
        x = normal(rows, features)
        labels = x[:, :classes].argmax(1).astype("int32")
        np.savez(f"{name}.npz", x=x, labels=labels)
    np.savez("x.npz", x=x)
    np.save("x.npy", x)
    np.save("labels.npy", labels)
