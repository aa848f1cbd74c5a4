"""Hold a network's parameters and buffers as arrays, apart from the network."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from fedgen_app.common.arrays import Array, Arrays

if TYPE_CHECKING:
    from torch import Tensor, nn

# The masks' key, where they are sent or stored beside weights.
MASKS = "fedgen/masks"
# Frozen masks, which no rule updates. Their sigmoids are exactly zero and exactly one.
CLOSED, OPEN = -1000.0, 1000.0
# Among the buffers, a scale and a shift for each output. Scoring applies them, and training not.
CALIBRATION = "fedgen/calibration"
# FedSR's weights, which clients train beside the network's.
SPREAD_WEIGHT, SPREAD_BIAS = "fedsr/spread-weight", "fedsr/spread-bias"
CLASS_MEANS, CLASS_SPREADS = "fedsr/class-means", "fedsr/class-spreads"


@dataclass(frozen=True)
class ModelState:
    """`weights` are trained. `buffers` are the rest: BatchNorm statistics, frozen parameters."""

    weights: Arrays
    buffers: Arrays
    masks: Array | None = None

    @classmethod
    def from_learned(cls, learned: Arrays, buffers: Arrays) -> "ModelState":
        weights = {name: values for name, values in learned.items() if name != MASKS}
        return cls(weights, buffers, learned.get(MASKS))

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: values.shape for name, values in self.network_arrays.items()}

    @property
    def network_arrays(self) -> Arrays:
        """Return what the network itself holds, which is neither masks nor calibration."""
        return self.weights | {
            key: each for key, each in self.buffers.items() if key != CALIBRATION
        }

    @property
    def calibration(self) -> Array | None:
        return self.buffers.get(CALIBRATION)

    def calibrated(self, calibration: Array | None) -> "ModelState":
        if calibration is None:
            return self
        return replace(self, buffers=self.buffers | {CALIBRATION: calibration.astype("float32")})

    @property
    def learned(self) -> Arrays:
        """Return the weights and any masks, which is all that a strategy sees of the model."""
        return self.weights if self.masks is None else self.weights | {MASKS: self.masks}


def weights_of(network: "nn.Module") -> "dict[str, Tensor]":
    """Return the trainable parameters. One that several layers share appears once."""
    return {name: value for name, value in network.named_parameters() if value.requires_grad}


def buffers_of(network: "nn.Module") -> "dict[str, Tensor]":
    """Return the rest of the network's `state_dict`: buffers and frozen parameters."""
    saved = network.state_dict().keys()
    frozen = [each for each in network.named_parameters() if not each[1].requires_grad]
    return {name: value for name, value in [*frozen, *network.named_buffers()] if name in saved}


def to_arrays(tensors: "dict[str, Tensor]") -> Arrays:
    return {name: value.detach().cpu().numpy().copy() for name, value in tensors.items()}


def read_state(network: "nn.Module") -> ModelState:
    return ModelState(to_arrays(weights_of(network)), to_arrays(buffers_of(network)))


def load_state(network: "nn.Module", state: ModelState) -> None:
    arrays = state.weights | state.buffers
    for name, tensor in (weights_of(network) | buffers_of(network)).items():
        tensor.detach().copy_(tensor.new_tensor(arrays[name]))


@contextmanager
def preserve_buffers(network: "nn.Module") -> Iterator[None]:
    """Restore all buffers on exit, or a non-persistent one would leak between clients."""
    before = {name: buffer.clone() for name, buffer in network.named_buffers()}
    try:
        yield
    finally:
        for name, buffer in before.items():
            owner, _, attribute = name.rpartition(".")
            current = network.get_buffer(name)
            if current.shape == buffer.shape:
                current.detach().copy_(buffer)
            else:
                setattr(network.get_submodule(owner), attribute, buffer)
