"""Runs both models on ONNX Runtime, and fails unless the tuned one gives Doppio's logits."""

import sys

import numpy as np
import onnxruntime


def main() -> None:
    test = dict(np.load("test.npz"))
    labels = test.pop("labels")
    for path in ["model.onnx", "tuned.onnx"]:
        [logits] = onnxruntime.InferenceSession(path).run(None, test)
        print(f"{path}: accuracy {np.mean(logits.argmax(1) == labels):.3f}")
    predicted = np.loadtxt("predictions.csv", delimiter=",", skiprows=1)
    gap = np.abs(predicted - logits).max()
    print(f"Doppio and ONNX Runtime differ by at most {gap:.1e}")
    sys.exit(0 if gap < 1e-4 else 1)


if __name__ == "__main__":
    main()
