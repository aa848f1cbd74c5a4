"""The built-in networks.

Each is built as `Network(inputs, classes, hidden)` and returns logits. Inputs lie on the last
axis, which is the one that masks gate: `[rows, inputs]`, `[rows, time, inputs]` or
`[rows, height, width, inputs]`.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class MLP(nn.Sequential):
    """The FedGen paper's network: ReLU layers of 50 and 50 units."""

    def __init__(self, inputs: int, classes: int, hidden: Sequence[int] = (50, 50)) -> None:
        widths = [inputs, *hidden]
        layers: list[nn.Module] = []
        for before, after in pairwise(widths):
            layers += [nn.Linear(before, after), nn.ReLU()]
        super().__init__(*layers, nn.Linear(widths[-1], classes))


class CNN(nn.Module):
    """Convolutions that each halve the time axis, then a mean over time."""

    def __init__(self, inputs: int, classes: int, hidden: Sequence[int] = (32, 32, 32)) -> None:
        super().__init__()
        widths = [inputs, *hidden]
        self.convolutions = nn.ModuleList(
            nn.Conv1d(before, after, kernel_size=5, stride=2, padding=2)
            for before, after in pairwise(widths)
        )
        self.head = nn.Linear(widths[-1], classes)

    def forward(self, windows: Tensor) -> Tensor:
        signal = windows.transpose(1, 2)
        for convolution in self.convolutions:
            signal = convolution(signal).relu()
        logits: Tensor = self.head(signal.mean(dim=2))
        return logits


class ImageCNN(nn.Module):
    """Convolutions that each halve the image, then a mean over each of its quarters."""

    def __init__(self, inputs: int, classes: int, hidden: Sequence[int] = (16, 32, 64)) -> None:
        super().__init__()
        widths = [inputs, *hidden]
        self.convolutions = nn.ModuleList(
            nn.Conv2d(before, after, kernel_size=3, padding=1) for before, after in pairwise(widths)
        )
        self.head = nn.Linear(4 * widths[-1], classes)

    def forward(self, images: Tensor) -> Tensor:
        maps = images.permute(0, 3, 1, 2)
        for convolution in self.convolutions:
            maps = nn.functional.max_pool2d(convolution(maps), 2, ceil_mode=True).relu()
        size = (maps.shape[2] + 1) // 2
        halves = (slice(None, size), slice(-size, None))
        quarters = [
            maps[:, :, rows, columns].mean(dim=(2, 3)) for rows in halves for columns in halves
        ]
        logits: Tensor = self.head(torch.cat(quarters, dim=1))
        return logits


class GRU(nn.Module):
    """Recurrent layers, then a mean over time, which gives early steps a short gradient path."""

    def __init__(self, inputs: int, classes: int, hidden: Sequence[int] = (32,)) -> None:
        super().__init__()
        widths = [inputs, *hidden]
        self.recurrent = nn.ModuleList(
            nn.GRU(before, after, batch_first=True) for before, after in pairwise(widths)
        )
        self.head = nn.Linear(widths[-1], classes)

    def forward(self, windows: Tensor) -> Tensor:
        for layer in self.recurrent:
            windows, _ = layer(windows)
        logits: Tensor = self.head(windows.mean(dim=1))
        return logits


NETWORKS: dict[str, type[nn.Module]] = {"mlp": MLP, "cnn": CNN, "gru": GRU}
