"""The models that a path offers: a global one, the clients' own, or both."""

from pathlib import Path

from fedgen_app.errors import FedGenError
from fedgen_app.results.folder import RunFolder
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.wording import some


class Shelf:
    """`path` is a run's folder, a node's folder for a run, or one model's file."""

    def __init__(self, path: Path) -> None:
        run = RunFolder(path)
        self._run = run if path.is_dir() else None
        self._personal: dict[str, SavedModel] = {}
        files = [run.model, *sorted(run.personal.glob("*.safetensors"))] if self._run else [path]
        file = next((each for each in files if each.is_file()), None)
        if file is None:
            unfinished = run.config.is_file() or run.personal.is_dir()
            fix = "Finish the run with 'fedgen resume'" if unfinished else "Name a run's folder"
            if run.summary.is_file():
                fix = "After 'local' on real nodes, each has its own, under its personal-dir"
            raise FedGenError(f"{path} holds no model. {fix}.")
        # A run's models differ only in their weights, so any of them can describe it.
        self.first = SavedModel.read(file)
        self.folder = run.path if self._run else file.parent.absolute()

    def model_for(self, client: str | None) -> tuple[SavedModel, list[str]]:
        """Also what the user should know about that model."""
        first, run = self.first, self._run
        if run and client and run.personal_model(client).is_file():
            if client not in self._personal:
                self._personal[client] = SavedModel.read(run.personal_model(client))
            record = self._personal[client].record
            doubts = [f"{client} kept {record.choice}."] if record and record.choice.note else []
            return self._personal[client], doubts
        if run and first.record:
            here = [name for name in first.clients if run.personal_model(name).is_file()]
            raise FedGenError(
                f"{run.path} holds only personal models. Name one with --client: {some(here, 10)}."
            )
        if run and client and first.personalised:
            return first, [
                f"{run.path} has no personal model of {client}, so the global one is used. An "
                "unseen site has none, and a real node keeps its own."
            ]
        return first, []
