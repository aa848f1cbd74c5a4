"""These helpers run the product from a test."""

import json
import re
import sysconfig
from pathlib import Path

import numpy as np
from flwr.app import Error
from flwr.clientapp import ClientApp

from fedgen_app.client_app import app
from fedgen_app.config.sources import load_settings
from fedgen_app.results.folder import RunFolder
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.server.experiment import run_experiment
from fedgen_app.server.request import RunRequest
from fedgen_app.transport.jobs import FAILED, pack_outcomes, unpack_jobs, unpack_outcomes
from fedgen_app.transport.local_grid import LocalGrid

PROJECT = Path(__file__).parents[1]
FEDGEN = Path(sysconfig.get_path("scripts")) / "fedgen"
EXAMPLES = "tests.examples"

# Without the folds, the sites' own models, the reduced ones and importance, which are tested apart.
NO_EXTRAS = {"evaluation.folds": 0, "evaluation.local-models": False}
NO_EXTRAS |= {"evaluation.reduced-models": False, "evaluation.importance": False}
# A small network trained by rounds alone, for tests of what surrounds the model.
PLAIN = NO_EXTRAS | {"model.name": "mlp", "deliver": "last"}
# Subjects 1 to 3 train and subject 8 is held out, with a third of the windows.
SMALL = NO_EXTRAS | {
    "data.skip-clients": [f"subject-{number:02d}" for number in (4, 5, 6, 7, 9, 10)],
    "data.test-clients": ["subject-08"],
    "data.window.step": 150,
    "training.steps": 6,
    "rounds": 3,
    "device": "cpu",
}


def blocks(page, language):
    """Return the code blocks of a page of the docs, or of one section, as in `page.md#Title`."""
    path, _, title = str(page).partition("#")
    text = (PROJECT / path).read_text()
    if title:
        text = text.split(f"\n## {title}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


class Finished:
    def __init__(self, path):
        self.folder = RunFolder(path)
        self.summary = json.loads(self.folder.summary.read_text())
        self.model = SavedModel.read(self.folder.model) if self.folder.model.exists() else None
        self.personal = {
            file.stem: SavedModel.read(file) for file in self.folder.personal.glob("*.safetensors")
        }
        self.metrics = [json.loads(line) for line in self.folder.metrics.read_text().splitlines()]
        self.sha256 = self.summary["weights_sha256"]

    @property
    def models(self):
        return self.personal | ({None: self.model} if self.model else {})

    @property
    def hashes(self):
        return {name: model.sha256 for name, model in self.models.items()}


class Runner:
    def __init__(self, parent, base=SMALL):
        self.parent, self.base, self.count = parent, base, 0

    def request(self, overrides=None):
        self.count += 1
        settings = load_settings("watch", self.base | (overrides or {}))
        return RunRequest.fresh(settings, self.parent / f"run-{self.count}")

    def __call__(self, overrides=None, grid=None):
        return execute(self.request(overrides), grid)


def execute(request, grid=None):
    run_experiment(grid or LocalGrid(app), request)
    assert request.folder.report.exists()  # whose failure is only a note
    return Finished(request.folder.path)


def assert_same_model(one, other, atol=1e-6):
    """Compare to within float rounding, which is all that two transports may differ by."""
    assert one.models.keys() == other.models.keys()
    for client in one.models:
        states = one.models[client].state, other.models[client].state
        ours, theirs = (state.learned | state.buffers for state in states)
        assert ours.keys() == theirs.keys()
        for name in ours:
            np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-5, atol=atol, err_msg=name)


def tapped_grid(tap, nodes=1):
    return LocalGrid(tapped_app(tap), nodes)


def tapped_app(tap):
    """Return a ClientApp in which `tap(job, client, outcome)` may give a new outcome or error."""
    tapped = ClientApp()
    tapped.query("clients")(app)

    @tapped.query()
    @tapped.train()
    @tapped.evaluate()
    def work(message, context):
        asked = [(job, name) for job in unpack_jobs(message.content)[1] for name in job.clients]
        reply = app(message, context)
        # As from a real node, where no two replies share a record.
        sent = pack_outcomes(unpack_outcomes(reply.content))
        outcomes = zip(asked, unpack_outcomes(sent), strict=True)
        new = [tap(*ask, outcome) or outcome for ask, outcome in outcomes]
        reply.content = pack_outcomes([Error(FAILED, e) if isinstance(e, str) else e for e in new])
        return reply

    return tapped
