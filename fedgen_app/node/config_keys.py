"""Reading fedgen's keys from a node's own config, which other apps may share."""

import re
from difflib import get_close_matches
from typing import Any, TypeVar

from flwr.app import Context

from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.config.problems import validate
from fedgen_app.config.section import Section, keys_of

Keys = TypeVar("Keys", bound=Section)


def read_node_config(
    section: type[Keys], context: Context, meant_for_us: str, **defaults: Any
) -> Keys:
    """Other keys are allowed, but a misspelt refusal must not pass for consent."""
    known = keys_of(section)
    given = {key: value for key, value in context.node_config.items() if key in known}
    try:
        for key in context.node_config.keys() - known:
            alike = get_close_matches(key.lower(), known, cutoff=0.8)
            if alike or re.search(meant_for_us, key, re.IGNORECASE):
                raise FedGenError(f"'{key}' is unknown. {suggest(key, known)}")
        return validate(section, defaults | given)
    except FedGenError as error:
        whose = context.node_config.get("client") or f"node {context.node_id}"
        raise FedGenError(f"In the --node-config of {whose}: {error}") from None
