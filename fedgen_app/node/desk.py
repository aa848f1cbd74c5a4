"""A node's side of personalisation: its folder, its key and its owner's terms.

All that must outlast a message is on disk, since a restarted SuperNode remembers nothing.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from filelock import FileLock
from flwr.app import Context, RecordDict

from fedgen_app.errors import FedGenError
from fedgen_app.node.consent import Consent, is_simulated
from fedgen_app.node.host import Host
from fedgen_app.results.folder import RunFolder, write_whole, writing
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.transport.contents import from_json
from fedgen_app.transport.personal import MODEL, Offer, Request, parcels_in, with_parcels
from fedgen_app.transport.sealing import new_secret, public_key


@dataclass(frozen=True)
class Errand:
    """One client's part of an exchange."""

    client: str
    request: Request
    parcels: dict[str, bytes]

    @classmethod
    def read(cls, client: str, content: RecordDict) -> "Errand":
        return cls(client, Request.model_validate_json(from_json(content)), parcels_in(content))


class Desk:
    def __init__(self, host: Host, context: Context, request: Request) -> None:
        self.host = host
        self.node = context.node_id
        self.run, self.round, self.method = request.run, request.round, request.method
        self.consent = Consent.of(context)
        self.simulated = is_simulated(context)
        home = Path(request.folder) if self.simulated else self.consent.home / request.run
        self.folder = RunFolder(home)
        self._secret_file = self.folder.personal_work / "node.key"
        self._start_file = self.folder.personal_work / "start.safetensors"

    def open(self, start: bytes) -> None:
        """A resumed run keeps the key, so that reviews on their way can still be read."""
        work = self.folder.personal_work
        with writing(work):
            work.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(work / "lock"):  # simulated nodes share the folder
            write_whole(self._start_file, start)
            if not self._secret_file.exists():
                write_whole(self._secret_file, new_secret())

    @cached_property
    def secret(self) -> bytes:
        return self._kept(self._secret_file).read_bytes()

    @cached_property
    def start(self) -> SavedModel:
        return SavedModel.read(self._kept(self._start_file))

    def _kept(self, file: Path) -> Path:
        if not file.exists():
            raise FedGenError("its node has lost its folder for this run; keep its personal-dir")
        return file


def enrol(desk: Desk, errands: list[Errand]) -> list[RecordDict]:
    desk.open(errands[0].parcels[MODEL])
    consent, replies = desk.consent, []
    for errand in errands:
        rows = desk.host.sites.row_counts(errand.client)["validation"]
        offer = Offer(
            key=public_key(desk.secret),
            node=desk.node,
            simulated=desk.simulated,
            declines=consent.refusal(rows, desk.method.min_rows, "validation"),
            capacity=consent.max_reviews,
            shares_scores=consent.share_scores,
        )
        replies.append(with_parcels(offer))
    return replies
