"""A node's own config names its data and holds its policy, and confines the run to both."""

import re
from difflib import get_close_matches
from pathlib import Path, PurePath
from typing import Annotated, Any, TypeVar

from flwr.app import Context
from pydantic import Field

from fedgen_app.common import plugins
from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.common.normalize import column_key, name_key
from fedgen_app.config.compatibility import reads_single_updates
from fedgen_app.config.data import HUB, DataSettings, Name, PartitionSettings
from fedgen_app.config.privacy import DELTA, Delta, Epsilon, Policy
from fedgen_app.config.section import Section, keys_of
from fedgen_app.config.settings import Settings
from fedgen_app.config.validation import validate
from fedgen_app.node.approved_config import PENDING, check_approved

BUILT_IN = "builtin:"
DEFAULT_STATE_DIR = "~/.local/share/fedgen"
RESERVED_KEYS = (
    "^(allow|approv|state|held|hold|unseen|test|release|min.(row|cell|site|count)|eps|budget)"
)

Keys = TypeVar("Keys", bound=Section)
Text = Annotated[str, Field(pattern=r"\S")]


class NodeConfig(Policy):
    """Flower's node config has no lists, so `data` and `allow` take one entry a line."""

    client: Name
    data: Text
    unseen: bool = False
    state_dir: Text = DEFAULT_STATE_DIR
    allow: str = ""
    approved_config: Text | None = None
    release_updates: bool = False
    epsilon: Epsilon | None = None
    delta: Delta = DELTA
    group: Name | None = None

    @classmethod
    def of(cls, context: Context) -> "NodeConfig | None":
        """Return None on a simulated node, which reads whatever the server names."""
        if context.node_config.keys().isdisjoint({*keys_of(cls)} - {*keys_of(Policy)}):
            return None
        return read_node_config(cls, context, RESERVED_KEYS)

    @property
    def state(self) -> Path:
        return full_path(self.state_dir, "state-dir")

    def is_named_in(self, names: list[str]) -> bool:
        return name_key(self.client) in map(name_key, names)

    def confine(self, settings: Settings) -> Settings:
        """Put this node's files and code in place of the server's paths and imports."""
        self._check_privacy(settings)
        policy = settings.privacy.policy.tightened(self)
        if self.epsilon:  # or a server could count the rows, by raising these until it sits out
            policy = policy.model_copy(
                update={"min_rows": self.min_rows, "min_cell": self.min_cell}
            )
            data = settings.data.model_copy(update={"min_count": self.min_cell})
            settings = settings.model_copy(update={"data": data})
        privacy = settings.privacy.model_copy(update={"policy": policy})
        settings = settings.model_copy(update={"privacy": privacy}).with_min_count(policy.min_cell)
        model = settings.model
        if plugins.is_import_path(model.name):
            source, name = plugins.split(model.name)
            allowed = self._allowed(source, is_code=True)
            model = model.model_copy(update={"name": f"{allowed}:{name}"})
        return settings.model_copy(update={"model": model, "data": self._own_data(settings.data)})

    def check_approved(self, data: DataSettings, keeps_refused: bool) -> None:
        if data.dataset or self.is_named_in(data.skip_clients):
            return
        approved = (
            full_path(self.approved_config, "approved-config") if self.approved_config else None
        )
        pending = self.state / PENDING if keeps_refused else None
        check_approved(data, approved, self.client, bool(self.epsilon or self.group), pending)

    def _check_privacy(self, settings: Settings) -> None:
        is_unseen = self.unseen or self.is_named_in(settings.data.test_clients)
        if self.is_named_in(settings.data.skip_clients):
            return
        if self.epsilon and not settings.privacy.epsilon:
            raise FedGenError(
                f"its node has a privacy budget of {self.epsilon:g}, and so joins only runs with "
                "privacy.epsilon."
            )
        if self.group and [*map(column_key, settings.data.group)] != [column_key(self.group)]:
            raise FedGenError(f"its node protects whole people. Set data.group to '{self.group}'.")
        if not (self.release_updates or is_unseen) and (why := reads_single_updates(settings)):
            raise FedGenError(
                f"its node sends updates only under secure aggregation, and {why}. Its owner can "
                "allow that with release-updates = true."
            )

    def _own_data(self, data: DataSettings) -> DataSettings:
        if self.data.strip() == f"{BUILT_IN}{data.dataset}":
            return data
        if data.dataset or self.data.strip().startswith(BUILT_IN):
            wanted = f"{BUILT_IN}{data.dataset}" if data.dataset else "the sites' own files"
            raise FedGenError(
                f"the run is on {wanted}, and this node's data is not. Give the run the config "
                "that the deployment was made for."
            )
        lines = _lines(self.data)
        sources = [line if line.startswith(HUB) else str(full_path(line, "data")) for line in lines]
        changes: dict[str, Any] = {"train": sources, "test": [], "partition": PartitionSettings()}
        for kind in ("text", "image"):
            if (section := getattr(data, kind)).model:
                allowed = self._allowed(section.model, is_code=False)
                changes[kind] = section.model_copy(update={"model": allowed})
        return data.model_copy(update=changes)

    def _allowed(self, wanted: str, is_code: bool) -> str:
        """Return the entry of `allow` for a module, file or pretrained model of the server's."""
        path = PurePath(wanted.replace("\\", "/"))
        # A config names a module that lies beside it as a path.
        parts = path.with_suffix("").parts if path.suffix == ".py" else ()
        module = ".".join(parts).removesuffix(".__init__")
        for entry in _lines(self.allow):
            own = full_path(entry, "allow")
            if entry.endswith(".py") if is_code else own.is_dir():
                if _base_name(own) == _base_name(path):
                    return str(own)
            elif entry == wanted or (is_code and module.endswith(f".{entry}")):
                return entry
        raise FedGenError(
            f"its node does not allow '{wanted}'. Its owner can add that, or a copy of it, to "
            "allow in the node config."
        )


def read_node_config(section: type[Keys], context: Context, reserved: str, **defaults: Any) -> Keys:
    """Allow other apps' keys, but refuse near misses: a misspelt refusal is not consent."""
    known = keys_of(section)
    given = {key: value for key, value in context.node_config.items() if key in known}
    try:
        others = keys_of(NodeConfig) if "client" in context.node_config else []
        for key in context.node_config.keys() - known - {*others}:
            is_similar = get_close_matches(key.lower(), known, cutoff=0.8)
            if is_similar or re.search(reserved, key, re.IGNORECASE):
                raise FedGenError(f"'{key}' is unknown. {suggest(key, known)}")
        return validate(section, defaults | given)
    except FedGenError as error:
        owner = context.node_config.get("client") or f"node {context.node_id}"
        raise FedGenError(f"In the --node-config of {owner}: {error}") from None


def state_folder(context: Context) -> Path:
    """Return the node's `state-dir`, even if the rest of its config is invalid."""
    return full_path(str(context.node_config.get("state-dir", DEFAULT_STATE_DIR)), "state-dir")


def full_path(path: str, key: str) -> Path:
    try:
        return Path(path).expanduser().absolute()
    except RuntimeError:
        raise FedGenError(f"{key} {path} is in no known home. Give a full path.") from None


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _base_name(path: PurePath) -> str:
    return path.parent.name if path.name == "__init__.py" else path.name
