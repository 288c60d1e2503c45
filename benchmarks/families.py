"""A network of each common family, exported from PyTorch with seeded weights. It needs timm."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from benchmarks.architectures import NETWORKS


class Family(NamedTuple):
    model: str  # Its name in timm.
    side: int = 224
    batch: int = 64  # On a GPU.


FAMILIES = {
    "vit": Family("vit_small_patch16_224"),
    "convnext": Family("convnext_tiny"),
    "densenet": Family("densenet121"),
    "efficientnet": Family("efficientnet_b0"),
    "unet": Family("", 512, 8),
    "darknet": Family("cs3darknet_m", 640, 16),
    "swin": Family("swin_tiny_patch4_window7_224"),
}


def torch_network(name: str) -> Any:
    import timm
    import torch

    torch.manual_seed(0)
    net = timm.create_model(FAMILIES[name].model) if FAMILIES[name].model else _unet()
    for key, tensor in net.state_dict().items():
        # timm starts these at or near zero, which would hide a block's errors, and let an exporter drop or share them.
        if key.endswith(("bias", "running_mean")):
            tensor.normal_(0, 0.05)
        elif tensor.ndim == 1:
            low, high = (0.3, 0.9) if key.endswith(("weight", "gamma")) else (0.7, 1.3)
            tensor.uniform_(low, high)
    return net.eval()


def write_model(name: str, path: Path | str) -> Family | None:
    """Writes one of FAMILIES or of NETWORKS as ONNX. Returns None if that needs timm, and it is missing."""
    if name in NETWORKS:
        onnx.save(NETWORKS[name](), path)
        return Family(name)
    if not find_spec("timm"):
        print(f"{name} is left out: it needs PyTorch and timm", file=sys.stderr)
        return None
    export(name, path)
    return FAMILIES[name]


def export(name: str, path: Path | str) -> None:
    import torch

    side = FAMILIES[name].side
    keys = {"input_names": ["image"], "dynamic_axes": {"image": {0: "batch"}}, "opset_version": 17, "dynamo": False}
    torch.onnx.export(torch_network(name), (torch.zeros(1, 3, side, side),), str(path), **keys)


def _unet() -> Any:
    """Returns a U-Net of widths 32 to 256."""
    import torch
    from torch import nn

    def block(given: int, made: int) -> nn.Module:
        layers = ((nn.Conv2d(each, made, 3, padding=1), nn.BatchNorm2d(made), nn.ReLU()) for each in (given, made))
        return nn.Sequential(*(layer for three in layers for layer in three))

    class Level(nn.Module):
        def __init__(self, given: int, width: int) -> None:
            super().__init__()
            self.before, self.after = block(given, width), block(2 * width, width)
            inner = Level(width, 2 * width) if width < 128 else block(width, 2 * width)
            self.below = nn.Sequential(nn.MaxPool2d(2), inner, nn.ConvTranspose2d(2 * width, width, 2, 2))

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            x = self.before(x)
            return self.after(torch.cat([x, self.below(x)], 1))

    return nn.Sequential(Level(3, 32), nn.Conv2d(32, 2, 1))
