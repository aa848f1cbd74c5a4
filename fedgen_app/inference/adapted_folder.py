"""Write an adapted model into a folder of its own, beside the records of its run."""

import shutil
from contextlib import suppress
from pathlib import Path

from fedgen_app.report.run_page import write_report
from fedgen_app.results.folder import (
    WITHOUT_LEAKS,
    RunFolder,
    as_json,
    wrap_write_errors,
    write_atomic,
)
from fedgen_app.results.saved_model import SavedModel


def write_adapted(model: SavedModel, source: Path, target: RunFolder) -> None:
    """Copy the run's records, if `source` is its folder. Its scores stay those as shipped."""
    assert model.adaptation
    run = RunFolder(source)
    with wrap_write_errors(target.path):
        target.path.mkdir(parents=True, exist_ok=True)
        model.write(target.model)
        if model.without_leaks:
            (reduced := RunFolder(target.path / WITHOUT_LEAKS)).path.mkdir()
            model.reduced(model.without_leaks).write(reduced.model)
        if not run.summary.is_file():
            return
        adaptation = {"rows": model.adaptation.rows, "features": model.adaptation.findings}
        adaptation |= {"labels": model.adaptation.fit, "weights_sha256": model.sha256}
        summary = run.read_summary() | {"adaptation": adaptation}
        write_atomic(target.summary, as_json(summary).encode())
        for file in (run.config, run.metrics, run.audit, run.candidates, run.card):
            with suppress(FileNotFoundError):
                shutil.copyfile(file, target.path / file.name)
    write_report(target)
