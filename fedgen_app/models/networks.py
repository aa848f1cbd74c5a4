"""These are the built-in networks, except for `wide-deep`.

Each is built as `Network(inputs, outputs, hidden)` and returns logits. Inputs lie on the last
axis, which is the one that masks gate: `[rows, inputs]`, `[rows, time, inputs]` or
`[rows, height, width, inputs]`.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class MLP(nn.Sequential):
    """This is the FedGen paper's network, with ReLU layers of 50 and 50 units."""

    def __init__(self, inputs: int, outputs: int, hidden: Sequence[int] = (50, 50)) -> None:
        widths = [inputs, *hidden]
        layers: list[nn.Module] = []
        for before, after in pairwise(widths):
            layers += [nn.Linear(before, after), nn.ReLU()]
        super().__init__(*layers, nn.Linear(widths[-1], outputs))


class Linear(MLP):
    """This is a plain regression on the inputs."""

    def __init__(self, inputs: int, outputs: int, hidden: Sequence[int] = ()) -> None:
        super().__init__(inputs, outputs, hidden)
        for parameter in self.parameters():  # with no symmetry to break, noise only slows it
            nn.init.zeros_(parameter)


class CNN(nn.Module):
    """Each convolution halves the time axis, and the head reads the mean over time."""

    def __init__(self, inputs: int, outputs: int, hidden: Sequence[int] = (32, 32, 32)) -> None:
        super().__init__()
        widths = [inputs, *hidden]
        self.convolutions = nn.ModuleList(
            nn.Conv1d(before, after, kernel_size=5, stride=2, padding=2)
            for before, after in pairwise(widths)
        )
        self.head = nn.Linear(widths[-1], outputs)

    def forward(self, windows: Tensor) -> Tensor:
        signal = windows.transpose(1, 2)
        for convolution in self.convolutions:
            signal = convolution(signal).relu()
        return self.head(signal.mean(dim=2))


class ImageCNN(nn.Module):
    """Each convolution halves the image, and the head reads the mean of each quadrant."""

    def __init__(self, inputs: int, outputs: int, hidden: Sequence[int] = (16, 32, 64)) -> None:
        super().__init__()
        widths = [inputs, *hidden]
        self.convolutions = nn.ModuleList(
            nn.Conv2d(before, after, kernel_size=3, padding=1) for before, after in pairwise(widths)
        )
        self.head = nn.Linear(4 * widths[-1], outputs)

    def forward(self, images: Tensor) -> Tensor:
        maps = images.permute(0, 3, 1, 2)
        for convolution in self.convolutions:
            maps = nn.functional.max_pool2d(convolution(maps), 2, ceil_mode=True).relu()
        size = (maps.shape[2] + 1) // 2
        halves = (slice(None, size), slice(-size, None))
        quadrants = [maps[:, :, y, x].mean(dim=(2, 3)) for y in halves for x in halves]
        return self.head(torch.cat(quadrants, dim=1))


class GRU(nn.Module):
    """The head reads the mean state over time, which gives early steps a short gradient path."""

    def __init__(self, inputs: int, outputs: int, hidden: Sequence[int] = (32,)) -> None:
        super().__init__()
        widths = [inputs, *hidden]
        self.recurrent = nn.ModuleList(
            nn.GRU(before, after, batch_first=True) for before, after in pairwise(widths)
        )
        self.head = nn.Linear(widths[-1], outputs)

    def forward(self, windows: Tensor) -> Tensor:
        for layer in self.recurrent:
            windows, _ = layer(windows)
        return self.head(windows.mean(dim=1))


NETWORKS: dict[str, type[nn.Module]] = {"linear": Linear, "mlp": MLP, "cnn": CNN, "gru": GRU}
