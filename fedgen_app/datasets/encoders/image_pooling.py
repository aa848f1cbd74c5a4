"""Pool the output of any `transformers` vision network into one vector for each image."""

from collections.abc import Mapping
from typing import Any


def pool_images(network: Any, inputs: Mapping[str, Any], always_first_token: bool) -> Any:
    """Return a tensor with a row for each image.

    `always_first_token` takes a transformer's first token even if that is only a patch.
    """
    if hasattr(network, "get_image_features"):  # CLIP and SigLIP have a text tower too
        return network.get_image_features(**inputs).pooler_output
    output = network(**inputs)
    states = output.last_hidden_state
    if states.ndim == 4:
        return states.mean(dim=(2, 3))
    # The pooling layer after a class token is often untrained, so the token itself is taken.
    if always_first_token or any("cls_token" in name for name, _ in network.named_parameters()):
        return states[:, 0]
    pooled = output.get("pooler_output")
    return states.mean(dim=1) if pooled is None else pooled
