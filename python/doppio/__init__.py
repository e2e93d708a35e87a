"""Doppio runs and trains nets of operators. docs/python.md is the guide."""

from doppio._core import (
    Batches,
    Error,
    Kfac,
    Net,
    Operator,
    Predictor,
    PreparedNet,
    Summary,
    Trainer,
    Workspace,
    devices,
    load_plugin,
    manual,
    operators,
    read_tensor,
    read_tensors,
    write_tensors,
)
from doppio._core import version as __version__

__all__ = [
    "Batches",
    "Error",
    "Kfac",
    "Net",
    "Operator",
    "Predictor",
    "PreparedNet",
    "Summary",
    "Trainer",
    "Workspace",
    "__version__",
    "devices",
    "load_plugin",
    "manual",
    "operators",
    "read_tensor",
    "read_tensors",
    "write_tensors",
]
