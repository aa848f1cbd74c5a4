"""Every random draw derives from the run's seed and a statement of what it is for."""

import hashlib
import json


def derive_seed(seed: int, *purpose: str | int) -> int:
    """Return a 63-bit seed that depends on the arguments alone, not the process or call order."""
    digest = hashlib.sha256(json.dumps([seed, *purpose]).encode()).digest()
    return int.from_bytes(digest[:8], "big") >> 1
