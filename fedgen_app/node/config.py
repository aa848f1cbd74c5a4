"""A node with data of its own: what its config names, and the run's settings confined to that.

This guards against mistakes. The code that does so comes from the server, as all the rest does.
"""

from pathlib import Path, PurePath
from typing import Annotated, Any

from flwr.app import Context
from pydantic import Field

from fedgen_app.common import plugins
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.normalize import name_key
from fedgen_app.config.data import HUB, DataSettings, Name, PartitionSettings
from fedgen_app.config.section import Section, keys_of
from fedgen_app.config.settings import Settings
from fedgen_app.node.config_keys import read_node_config

BUILT_IN = "builtin:"
DEFAULT_STATE_DIR = "~/.local/share/fedgen"
MEANT_FOR_US = "^(allow|state|held|hold|unseen|test)"

Text = Annotated[str, Field(pattern=r"\S")]


class NodeConfig(Section):
    """Flower's node config has no lists, so `data` and `allow` take one entry a line."""

    client: Name
    data: Text
    unseen: bool = False
    state_dir: Text = DEFAULT_STATE_DIR
    allow: str = ""

    @classmethod
    def of(cls, context: Context) -> "NodeConfig | None":
        """None for a node that stands in for a simulated one, and reads what the server names."""
        if context.node_config.keys().isdisjoint(keys_of(cls)):
            return None
        return read_node_config(cls, context, MEANT_FOR_US)

    @property
    def state(self) -> Path:
        return full_path(self.state_dir, "state-dir")

    def is_named_in(self, names: list[str]) -> bool:
        return name_key(self.client) in map(name_key, names)

    def confine(self, settings: Settings) -> Settings:
        """With this node's files and code in place of the server's paths and imports."""
        model = settings.model
        if plugins.is_import_path(model.name):
            source, name = plugins.split(model.name)
            model = model.model_copy(
                update={"name": f"{self._allowed(source, is_code=True)}:{name}"}
            )
        return settings.model_copy(update={"model": model, "data": self._own_data(settings.data)})

    def _own_data(self, data: DataSettings) -> DataSettings:
        if self.data.strip() == f"{BUILT_IN}{data.dataset}":
            return data
        if data.dataset or self.data.strip().startswith(BUILT_IN):
            wanted = f"{BUILT_IN}{data.dataset}" if data.dataset else "the sites' own files"
            raise FedGenError(
                f"the run is on {wanted}, and this node's data is not. Give the run the config "
                "that the deployment was made for."
            )
        sources = [
            line if line.startswith(HUB) else str(full_path(line, "data"))
            for line in _lines(self.data)
        ]
        changes: dict[str, Any] = {"train": sources, "test": [], "partition": PartitionSettings()}
        for kind in ("text", "image"):
            if (section := getattr(data, kind)).model:
                changes[kind] = section.model_copy(
                    update={"model": self._allowed(section.model, is_code=False)}
                )
        return data.model_copy(update=changes)

    def _allowed(self, wanted: str, is_code: bool) -> str:
        """The entry that stands for a module, a file or a pretrained model of the server's."""
        path = PurePath(wanted.replace("\\", "/"))
        # A config spells a module that lies beside it as a path.
        module = (
            ".".join(path.with_suffix("").parts).removesuffix(".__init__")
            if path.suffix == ".py"
            else ""
        )
        for entry in _lines(self.allow):
            own = full_path(entry, "allow")
            if entry.endswith(".py") if is_code else own.is_dir():
                if _tail(own) == _tail(path):
                    return str(own)
            elif entry == wanted or (is_code and module.endswith(f".{entry}")):
                return entry
        raise FedGenError(
            f"its node does not allow '{wanted}'. Its owner can add that, or a copy of it, to "
            "allow in the node config."
        )


def full_path(path: str, key: str) -> Path:
    try:
        return Path(path).expanduser().absolute()
    except RuntimeError:
        raise FedGenError(f"{key} {path} is in no known home. Give a full path.") from None


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _tail(path: PurePath) -> str:
    return path.parent.name if path.name == "__init__.py" else path.name
