"""Find the models at a path: a global one, the clients' personal ones, or both."""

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
    """A store loads models from a run's folder, a node's folder for a run, or one model's file."""

    def __init__(self, path: Path) -> None:
        run = RunFolder(path)
        self._run = run if path.is_dir() else None
        self._personal: dict[str, SavedModel] = {}
        self._notices: list[str] = []
        files = [run.model, *sorted(run.personal.glob("*.safetensors"))] if self._run else [path]
        if file := next(filter(Path.is_file, files), None):
            if suffix_of(file) in TABLES:
                raise FedGenError(f"{path} is data. Name the run's folder first, then the file.")
            # A run's models differ only in their weights, so any of them can describe it.
            self.default, self._file = SavedModel.read(file), file
            self.folder = run.path if self._run else file.parent.absolute()
        elif latest := self._from_checkpoint(run):
            self.default, self._file, self.folder = latest, run.checkpoint, run.path
        else:
            unfinished = run.config.is_file() or run.personal.is_dir()
            fix = "Finish the run with 'fedgen resume'" if unfinished else "Name a run's folder"
            if run.summary.is_file():
                fix = "After 'local' on real nodes, each has its own, under its personal-dir"
            raise FedGenError(f"{path} holds no model. {fix}.")

    def _from_checkpoint(self, run: RunFolder) -> SavedModel | None:
        """Return the last good model of a run that has stopped, or is still going."""
        if not run.checkpoint.is_file() or not (last := Checkpoint.read(run.checkpoint)).seconds:
            return None
        settings, names = last.settings, [client.name for client in last.members]
        self._notices.append(
            f"The run is unfinished, so this is the model of round {last.chosen(last)[0]}. "
            "'fedgen resume' finishes it."
        )
        threshold = settings.threshold if isinstance(settings.threshold, float) else None
        return SavedModel(
            settings.model, last.schema, last.delivered, settings.data, names, threshold
        )

    def model_for(self, client: str | None) -> tuple[SavedModel, list[str]]:
        """Return the model to use for a client, and any notices about that choice."""
        model, run = self.default, self._run
        if run and client and (file := self.file_for(client)) != self._file:
            if client not in self._personal:
                self._personal[client] = SavedModel.read(file)
            model = self._personal[client]
        if not model.record:
            if run and client and model.personalised:
                return model, [NO_PERSONAL_MODEL.format(self.folder, client)]
            return model, self._notices
        owner, choice = model.record.client, model.record.choice
        if run and client != owner:
            available = [name for name in model.clients if run.personal_model(name).is_file()]
            fix = f"Name one with --client: {join_limited(available, 10)}."
            raise FedGenError(f"{run.path} holds only personal models. {fix}")
        notices = [f"{owner} kept {choice}."] if choice.note else []
        if client and client != owner:
            notices.append(f"This is the personal model of {owner}, not of {client}.")
        return model, notices

    def file_for(self, client: str | None) -> Path:
        if self._run and client and (file := self._run.personal_model(client)).is_file():
            return file
        return self._file
