"""What a node is asked in one exchange, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass

from flwr.app import Error, RecordDict

from fedgen_app.transport.envelope import pack, unpack

# A client's reply, or the reason that it has none.
Outcome = RecordDict | Error
# The codes of such errors. A node may give the first two, and the server finds the others.
FAILED, CANNOT_WRITE, ABSENT, TIMED_OUT = 0, 100, 101, 102


@dataclass(frozen=True)
class RunSpec:
    """What a node must know, mostly as JSON. Every message has it, since a node may restart."""

    settings: str
    schema: str = ""
    stacking: str = ""
    references: str = ""  # only in the first message to a node that comes late


@dataclass(frozen=True)
class Job:
    """One request to several of a node's clients, which can therefore work as a stack."""

    message_type: str
    content: RecordDict
    clients: list[str]


class Unpacked(RecordDict):
    """A simulation's envelope. Flower hands it on as an object, so nothing need be copied."""

    def __init__(self, outcomes: list[Outcome]) -> None:
        super().__init__()
        self.outcomes = outcomes


def pack_jobs(run_spec: RunSpec, jobs: Sequence[Job]) -> RecordDict:
    header = [vars(run_spec), [[job.message_type, job.clients] for job in jobs]]
    return pack(header, [job.content for job in jobs])


def unpack_jobs(envelope: RecordDict) -> tuple[RunSpec, list[Job]]:
    (run_spec, addresses), contents = unpack(envelope)
    return RunSpec(**run_spec), [
        Job(message_type, content, clients)
        for (message_type, clients), content in zip(addresses, contents, strict=True)
    ]


def pack_outcomes(outcomes: Sequence[Outcome]) -> RecordDict:
    """One outcome per client of each job, in the order asked."""
    errors = [(each.code, each.reason) if isinstance(each, Error) else None for each in outcomes]
    return pack(errors, [RecordDict() if isinstance(each, Error) else each for each in outcomes])


def unpack_outcomes(envelope: RecordDict) -> list[Outcome]:
    if isinstance(envelope, Unpacked):
        return envelope.outcomes
    errors, contents = unpack(envelope)
    return [
        Error(CANNOT_WRITE if error[0] == CANNOT_WRITE else FAILED, str(error[1]))
        if error
        else content
        for error, content in zip(errors, contents, strict=True)
    ]
