"""The models that a path offers: a global one, the clients' own, or both."""

from pathlib import Path

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import join_limited
from fedgen_app.datasets.files.locate import TABLES, suffix_of
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.results.folder import RunFolder
from fedgen_app.results.saved_model import SavedModel

NO_PERSONAL_MODEL = (
    "{} has no personal model of {}, so the global one is used. An unseen site has none, a real "
    "node keeps its own, and an unfinished run needs 'fedgen resume'."
)


class ModelStore:
    """`path` is a run's folder, a node's folder for a run, or one model's file."""

    def __init__(self, path: Path) -> None:
        run = RunFolder(path)
        self._run = run if path.is_dir() else None
        self._personal: dict[str, SavedModel] = {}
        files = [run.model, *sorted(run.personal.glob("*.safetensors"))] if self._run else [path]
        file = next((each for each in files if each.is_file()), None)
        self._notices: list[str] = []
        if file is None and (latest := self._latest(run)):
            self.first, self._file, self.folder = latest, run.checkpoint, run.path
            return
        if file is None:
            unfinished = run.config.is_file() or run.personal.is_dir()
            fix = "Finish the run with 'fedgen resume'" if unfinished else "Name a run's folder"
            if run.summary.is_file():
                fix = "After 'local' on real nodes, each has its own, under its personal-dir"
            raise FedGenError(f"{path} holds no model. {fix}.")
        if suffix_of(file) in TABLES:
            raise FedGenError(f"{path} is data. Name the run's folder first, and then the file.")
        # A run's models differ only in their weights, so any of them can describe it.
        self.first, self._file = SavedModel.read(file), file
        self.folder = run.path if self._run else file.parent.absolute()

    def _latest(self, run: RunFolder) -> SavedModel | None:
        """The last good model of a run that has stopped, or is still going."""
        if not run.checkpoint.is_file() or not (last := Checkpoint.read(run.checkpoint)).seconds:
            return None
        settings, clients = last.settings, [member.name for member in last.members]
        self._notices.append(
            f"The run is unfinished, so this is the model of round {len(last.seconds)} of "
            f"{settings.rounds}. 'fedgen resume' finishes it."
        )
        threshold = settings.threshold if isinstance(settings.threshold, float) else None
        return SavedModel(
            settings.model, last.schema, last.state, settings.data, clients, threshold
        )

    def model_for(self, client: str | None) -> tuple[SavedModel, list[str]]:
        """Also what the user should know about that model."""
        first, run = self.first, self._run
        if run and client and (file := self.file_for(client)) != self._file:
            if client not in self._personal:
                self._personal[client] = SavedModel.read(file)
            first = self._personal[client]
        if not first.record:
            if run and client and first.personalised:
                return first, [NO_PERSONAL_MODEL.format(self.folder, client)]
            return first, self._notices
        owner, choice = first.record.client, first.record.choice
        if run and client != owner:
            here = [name for name in first.clients if run.personal_model(name).is_file()]
            raise FedGenError(
                f"{run.path} holds only personal models. Name one with --client: {join_limited(here, 10)}."
            )
        notices = [f"{owner} kept {choice}."] * bool(choice.note)
        if client and client != owner:
            notices.append(f"This is the personal model of {owner}, not of {client}.")
        return first, notices

    def file_for(self, client: str | None) -> Path:
        if self._run and client and (own := self._run.personal_model(client)).is_file():
            return own
        return self._file
