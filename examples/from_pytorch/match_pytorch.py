"""Exports models with both of PyTorch's exporters, and compares Doppio's results.

Usage: python match_pytorch.py [DOPPIO]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from models import MODELS, export

TOLERANCE = 1e-4


def difference(
    doppio: str, onnx: Path, model: torch.nn.Module, x: torch.Tensor
) -> float:
    """The largest absolute difference in the model's result."""
    given, result = onnx.with_name("x.npy"), onnx.with_name("y.npy")
    np.save(given, x.numpy())
    subprocess.run(
        [doppio, "run", onnx, "--input", given, "--output", result], check=True
    )
    actual, expected = np.load(result), model(x).detach().numpy()
    if actual.shape != expected.shape:
        sys.exit(f"Doppio gives {actual.shape}, and PyTorch {expected.shape}")
    return float(np.abs(actual - expected).max())


def main() -> None:
    doppio = sys.argv[1] if len(sys.argv) > 1 else "doppio"
    torch.manual_seed(0)
    all_close = True
    with tempfile.TemporaryDirectory() as folder:
        onnx = Path(folder) / "model.onnx"
        for name, (make, shape) in MODELS.items():
            model = make()
            for exporter in ["torch.export", "TorchScript"]:
                export(model, torch.randn(2, *shape), onnx, exporter == "torch.export")
                batches = [torch.randn(size, *shape) for size in [1, 5]]
                worst = np.max([difference(doppio, onnx, model, x) for x in batches])
                print(f"{name}, by {exporter}: {worst:.1e}", flush=True)
                all_close &= bool(worst <= TOLERANCE)
    if not all_close:
        sys.exit(f"A difference is above {TOLERANCE}")


if __name__ == "__main__":
    main()
