"""A node reads its files only as its owner approved, since some settings could single out a row.

`skip-rows` can make any row the header, whose names leave. `filter` can ask yes or no of any cell.
The `subgroups` of two runs could differ by one row.
Under a budget every data setting counts, as an error that one causes has no noise.
"""

from pathlib import Path
from typing import Any

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import join_limited
from fedgen_app.config.data import TEST_SUFFIX, DataSettings
from fedgen_app.config.sources import load_settings
from fedgen_app.config.yaml_text import format_yaml
from fedgen_app.results.folder import wrap_write_errors, write_atomic

PENDING = Path("pending/config.yaml")  # in a node's state folder
CHOOSE_ROWS = {"header", "skip-rows", "sheet", "encoding", "filter", "subgroups"}
# The node replaces these with its own, or never reads them.
UNREAD = {"train", "test", "partition", "test-clients", "skip-clients", "allow-shift", "min-count"}
KEYS_SHOWN = 6


def config_text(data: DataSettings) -> str:
    """Return a config that has only the settings which an owner approves."""
    return format_yaml({"data": _chosen(data)})


def read_approved(file: Path) -> DataSettings:
    return load_settings(str(file), {"data.train": "data", "data.test": "data"}).data


def check_approved(
    data: DataSettings, approved: Path | None, client: str, is_strict: bool, pending: Path | None
) -> None:
    """Raise if the run's settings differ from the approved ones, and keep them as `pending`."""
    known = read_approved(approved) if approved else DataSettings(train=["data"])
    old, new = (_flat(each, client, is_strict) for each in (known, data))
    if not (changed := sorted(key for key in old | new if old.get(key) != new.get(key))):
        return
    if pending and approved:
        with wrap_write_errors(pending):
            pending.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(pending, config_text(data).encode())
    fix = "runs: ./site.sh approve" if approved else "names the config as approved-config there."
    raise FedGenError(
        f"its owner has not approved this run's {join_limited(changed, KEYS_SHOWN)}. To do so, "
        f"the owner {fix}"
    )


def _chosen(data: DataSettings) -> dict[str, Any]:
    changed = data.model_dump(exclude_defaults=True)
    for kind in ("text", "image"):  # the node's `allow` decides on a pretrained model
        changed.get(kind, {}).pop("model", None)
    return {key: value for key, value in changed.items() if key not in UNREAD and value != {}}


def _flat(data: DataSettings, client: str, is_strict: bool) -> dict[str, Any]:
    """Return the guarded settings that reach this client, by their full names."""
    chosen, own = _chosen(data), (client, client.removesuffix(TEST_SUFFIX))
    sites = chosen.pop("sites", {})
    # Where a column names the clients, a section may be for a file, by any of its names.
    sections = {f"data.sites.{name}": sites[name] for name in sites if data.client or name in own}
    return {
        f"{prefix}.{key}": value
        for prefix, section in ({"data": chosen} | sections).items()
        for key, value in section.items()
        if is_strict or key in CHOOSE_ROWS
    }
