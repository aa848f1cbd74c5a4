"""Every random draw derives from the run's seed and a statement of what it is for."""

import hashlib
import json


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A 63-bit seed that depends on its arguments alone: not on the process, host or call order."""
    digest = hashlib.sha256(json.dumps([seed, *purpose]).encode()).digest()
    return int.from_bytes(digest[:8], "big") >> 1
