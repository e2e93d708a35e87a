"""Writes resnet.onnx: a pretrained ResNet-18 that takes Fashion-MNIST's images."""

from pathlib import Path

import torch
from models import export, resnet18
from torch import Tensor, nn


class FromBytes(nn.Module):  # type: ignore[misc, unused-ignore]
    """Makes [N, 28, 28] bytes into the [N, 3, 56, 56] floats that the ResNet takes."""

    def forward(self, x: Tensor) -> Tensor:
        grey = (x.float().unsqueeze(1) / 255 - 0.45) / 0.225
        return torch.cat([nn.functional.interpolate(grey, scale_factor=2)] * 3, dim=1)


def main() -> None:
    batch = torch.zeros(2, 28, 28, dtype=torch.uint8)
    export(nn.Sequential(FromBytes(), resnet18()), batch, Path("resnet.onnx"))


if __name__ == "__main__":
    main()
