"""In one exchange a node is sent jobs, and returns an outcome for each of their clients."""

from collections.abc import Sequence
from dataclasses import dataclass

from flwr.app import Error, RecordDict

from fedgen_app.transport.envelope import pack, unpack

# A client's reply, or the reason that it has none.
Outcome = RecordDict | Error
# The codes of such errors. A node may give the first three, and the server finds the others.
FAILED, CANNOT_WRITE, WITHHELD, ABSENT, TIMED_OUT = 0, 100, 103, 101, 102


@dataclass(frozen=True)
class RunSpec:
    """Every message describes the run, mostly as JSON, since a node may restart at any time."""

    settings: str
    schema: str = ""
    stacking: str = ""
    references: str = ""  # only in the first message to a node that comes late
    run: str = ""  # a name that lasts through resumes
    keys: str = ""  # the real nodes' signed keys


@dataclass(frozen=True)
class Job:
    """A job is one request to several of a node's clients, which can therefore work as a stack."""

    message_type: str
    content: RecordDict
    clients: list[str]
    masking: str | None = None  # which a node has taken out of the content


class Unpacked(RecordDict):
    """In a simulation Flower hands this on as an object, so nothing need be packed or copied."""

    def __init__(self, outcomes: list[Outcome]) -> None:
        super().__init__()
        self.outcomes = outcomes


def pack_jobs(run_spec: RunSpec, jobs: Sequence[Job]) -> RecordDict:
    header = [vars(run_spec), [[job.message_type, job.clients] for job in jobs]]
    return pack(header, [job.content for job in jobs])


def unpack_jobs(envelope: RecordDict) -> tuple[RunSpec, list[Job]]:
    (run_spec, addresses), contents = unpack(envelope)
    pairs = zip(addresses, contents, strict=True)
    return RunSpec(**run_spec), [Job(kind, content, clients) for (kind, clients), content in pairs]


def pack_outcomes(outcomes: Sequence[Outcome]) -> RecordDict:
    """Pack one outcome per client of each job, in the order asked."""
    errors = [(each.code, each.reason) if isinstance(each, Error) else None for each in outcomes]
    return pack(errors, [RecordDict() if isinstance(each, Error) else each for each in outcomes])


def unpack_outcomes(envelope: RecordDict) -> list[Outcome]:
    if isinstance(envelope, Unpacked):
        return envelope.outcomes
    pairs = zip(*unpack(envelope), strict=True)
    return [_node_error(*error) if error else content for error, content in pairs]


def _node_error(code: object, reason: object) -> Error:
    return Error(
        next((each for each in (CANNOT_WRITE, WITHHELD) if each == code), FAILED), str(reason)
    )
