"""Find the weights that read a network's inputs. FedGen's masks follow their variance."""

from torch import nn

from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.models.state import weights_of
from fedgen_app.models.wide_deep import WideDeep


def input_weight_name(network: nn.Module, inputs: int) -> str:
    """Return `network.input_weight`, or else the first weight shaped `[units, inputs, ...]`."""
    if isinstance(network, WideDeep):
        return network.input_weight
    weights = weights_of(network).items()
    candidates = [name for name, each in weights if each.ndim >= 2 and each.shape[1] == inputs]
    # A bare parameter of that shape is more likely a scale or a positional encoding than a layer.
    candidates.sort(key=lambda name: "weight" not in name.rpartition(".")[2])
    kind = type(network).__name__
    if not candidates:
        raise FedGenError(
            f"FedGen tracks the layer that reads the inputs, but {kind} has no trainable weight "
            f"shaped [units, {inputs}, ...]. Let a linear, convolutional or recurrent layer read "
            "each time step's inputs, unflattened, or choose a strategy without masks."
        )
    name = getattr(network, "input_weight", None)
    if not isinstance(name, str):
        return candidates[0]
    if name not in candidates:
        raise FedGenError(
            f"{kind}.input_weight is '{name}', which is not a trainable weight shaped "
            f"[units, {inputs}, ...]. {suggest(name, candidates)}"
        )
    return name
