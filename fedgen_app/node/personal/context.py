"""A node's side of personalisation: its folder, its key and its owner's terms.

All that must outlast a message is on disk, since a restarted SuperNode remembers nothing.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from filelock import FileLock
from flwr.app import Context

from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.table import Split
from fedgen_app.node.consent import Consent, is_simulated
from fedgen_app.node.requests import ClientRequest
from fedgen_app.node.simulated import SimulatedNode
from fedgen_app.privacy.sealing import new_secret, public_key
from fedgen_app.queries.personal import MODEL, Enrollment, PersonalRequest
from fedgen_app.results.folder import RunFolder, write_atomic, writing
from fedgen_app.results.saved_model import SavedModel

Requests = list[ClientRequest[PersonalRequest]]


class PersonalizationContext:
    def __init__(self, node: SimulatedNode, context: Context, requests: Requests) -> None:
        self.node, request = node, requests[0].request
        self.run, self.round, self.method = request.run, request.round, request.method
        self.consent = Consent.of(context)
        self.simulated = is_simulated(context)
        if not self.simulated:
            self.folder = RunFolder(self.consent.home / request.run)
        elif request.folder:
            self.folder = RunFolder(Path(request.folder))
        else:
            raise FedGenError(
                "its models are on real nodes, so continue there, with --deployment or: "
                "flwr run . CONNECTION --run-config \"resume='DIR'\""
            )
        self._secret_file = self.folder.personal_work / "node.key"
        self._start_file = self.folder.personal_work / "start.safetensors"

    def open(self, start: bytes) -> None:
        """A resumed run keeps the key, so that reviews on their way can still be read."""
        work = self.folder.personal_work
        with writing(work):
            work.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(work / "lock"):  # simulated nodes share the folder
            write_atomic(self._start_file, start)
            if not self._secret_file.exists():
                write_atomic(self._secret_file, new_secret())

    @cached_property
    def secret(self) -> bytes:
        return self._kept(self._secret_file).read_bytes()

    @cached_property
    def start(self) -> SavedModel:
        """With this node's own paths to code and pretrained models, as its copies need."""
        sent, own = SavedModel.read(self._kept(self._start_file)), self.node.settings
        return replace(sent, settings=own.model, data=own.data)

    def refusal(self, client: str, split: Split) -> str | None:
        """Why the client will not score another's model on these rows."""
        rows, consent = self.node.row_counts(client)[split], self.consent
        if split == "test" and not consent.share_scores:
            return "its node does not share scores"
        if split == "test" and self.simulated and rows:
            return None
        if not consent.review or consent.max_reviews == 0:
            return "its node declines to review"
        least = max(self.method.min_rows, consent.review_min_rows)
        return f"it has fewer than {least} {split} rows" if rows < least else None

    def _kept(self, file: Path) -> Path:
        if not file.exists():
            raise FedGenError("its node has lost its folder for this run; keep its personal-dir")
        return file


def enrol(node: SimulatedNode, context: Context, requests: Requests) -> Iterator[Enrollment]:
    """Store the model to start from, and reply with the node's key and each client's terms."""
    personal = PersonalizationContext(node, context, requests)
    personal.open(requests[0].request.payloads[MODEL])
    key = public_key(personal.secret)
    for client, _ in requests:
        yield Enrollment(
            key=key,
            node=context.node_id,
            simulated=personal.simulated,
            declines=personal.refusal(client, "validation"),
            capacity=personal.consent.max_reviews,
            can_validate=node.row_counts(client)["validation"] > 0,
            tests=not personal.refusal(client, "test"),
            has_model=personal.folder.personal_model(client).exists(),
        )
