"""A comparison's folder holds its plan, an ordinary folder for each run, and the results."""

from collections.abc import Sequence
from pathlib import Path

from fedgen_app.common.errors import wrap_errors
from fedgen_app.comparison.plan import Trial
from fedgen_app.config.settings import Settings
from fedgen_app.config.validation import validate
from fedgen_app.results.folder import RunFolder, as_json, parse_json, write_atomic


class ComparisonFolder:
    def __init__(self, path: Path) -> None:
        root = RunFolder(path)
        self.path, self.locked, self.report = root.path, root.locked, root.report
        self.plan = self.path / "comparison.json"

    @classmethod
    def at(cls, path: Path | None) -> "ComparisonFolder":
        """Return a new or empty folder, or an earlier comparison's, whose runs are reused."""
        if path and cls(path).plan.is_file():
            return cls(path)
        return cls(RunFolder.new(path, "comparison").path)

    def run_of(self, trial: Trial) -> RunFolder:
        return RunFolder(self.path / "runs" / trial.folder_name)

    def write_plan(self, trials: Sequence[Trial]) -> None:
        runs = [
            {
                "strategy": trial.strategy,
                "case": trial.case,
                "folder": f"runs/{trial.folder_name}",
                "settings": trial.settings.model_dump(),
            }
            for trial in trials
        ]
        write_atomic(self.plan, as_json({"runs": runs}).encode())

    def read_plan(self) -> list[Trial]:
        return [trial for trial, _ in self.planned_runs()]

    def planned_runs(self) -> list[tuple[Trial, RunFolder]]:
        """Return each trial with its stored folder, so that the data need not be present."""
        fix = "Repeat the 'fedgen compare' command with --out"
        with wrap_errors(f"{self.plan} is damaged. {fix}"):
            stored = parse_json(self.plan.read_bytes(), self.plan, fix)
            return [
                (
                    Trial(each["strategy"], each["case"], validate(Settings, each["settings"])),
                    RunFolder(self.path / "runs" / Path(each["folder"]).name),
                )
                for each in stored["runs"]
            ]
