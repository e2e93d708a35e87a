"""PyTorch models, and their export to ONNX."""

from collections.abc import Callable
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn


class Residual(nn.Module):  # type: ignore[misc, unused-ignore]
    """Two convolutions and a shortcut, under the names that timm's weights use."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return torch.relu(y + self.downsample(x))


def resnet18() -> nn.Sequential:
    """ResNet-18 with the ImageNet weights of timm/resnet18.a1_in1k."""
    model = nn.Sequential()
    model.add_module("conv1", nn.Conv2d(3, 64, 7, 2, 3, bias=False))
    model.add_module("bn1", nn.BatchNorm2d(64))
    model.add_module("relu", nn.ReLU())
    model.add_module("pool", nn.MaxPool2d(3, 2, 1))
    inputs = 64
    for number, outputs in enumerate([64, 128, 256, 512], start=1):
        first = Residual(inputs, outputs, outputs // inputs)
        model.add_module(
            f"layer{number}", nn.Sequential(first, Residual(outputs, outputs, 1))
        )
        inputs = outputs
    model.add_module("average", nn.AdaptiveAvgPool2d(1))
    model.add_module("flatten", nn.Flatten())
    model.add_module("fc", nn.Linear(512, 1000))
    model.load_state_dict(
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    return model


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 64), nn.Tanh(), nn.Linear(64, 10)
    )


def transformer_block() -> nn.Module:
    layer = nn.TransformerEncoderLayer(64, 4, 256, activation="gelu", batch_first=True)
    # Alone, the layer would have its default arguments traced as inputs.
    return nn.Sequential(layer)


# Each with the shape of one input.
MODELS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "MLP": (mlp, (784,)),
    "Transformer block": (transformer_block, (16, 64)),
    "ResNet-18": (resnet18, (3, 224, 224)),
}


def export(model: nn.Module, batch: Tensor, path: Path, dynamo: bool = True) -> None:
    """Writes a model from "x" to "y" that takes batches of any size."""
    torch.onnx.export(
        model.eval(),
        (batch,),
        path,
        input_names=["x"],
        output_names=["y"],
        dynamo=dynamo,
        dynamic_shapes=({0: "batch"},) if dynamo else None,
        dynamic_axes=None if dynamo else {"x": {0: "batch"}},
        verbose=False,
    )
