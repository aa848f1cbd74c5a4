"""Doing what a message asks of a node and its clients."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TypeVar

from flwr.app import Context, RecordDict

from fedgen_app.audit import STAGES, TRIAL
from fedgen_app.datasets.plan import Plan
from fedgen_app.errors import FedGenError, describe
from fedgen_app.node.host import Host, host_for
from fedgen_app.transport import personal
from fedgen_app.transport.contents import (
    ARRAYS,
    AUDIT,
    DESCRIBE,
    SURVEY,
    TALLY_VALIDATION,
    TEST,
    TRAIN,
    VALIDATE,
    from_json,
    from_record,
    to_json,
    to_record,
)
from fedgen_app.transport.envelope import pack
from fedgen_app.transport.jobs import Job, Outcome, pack_outcomes, unpack_jobs

Task = TypeVar("Task")


def introduce(envelope: RecordDict, context: Context) -> RecordDict:
    """The node's clients, or why it cannot list them."""
    briefing, _ = unpack_jobs(envelope)
    try:
        return pack(host_for(context.run_id, briefing).report(context).model_dump(), [])
    except FedGenError as error:
        return pack(describe(error), [])


def serve(envelope: RecordDict, context: Context) -> RecordDict:
    briefing, jobs = unpack_jobs(envelope)
    host = host_for(context.run_id, briefing)
    outcomes: list[Outcome] = []
    for message_type, alike in groupby(jobs, key=lambda job: job.message_type):
        if message_type in personal.EXCHANGES:
            # Each client has its own post, but they still train as a stack and share a node's cap.
            errands = [(client, job.content) for job in alike for client in job.clients]
            outcomes += _attempt(partial(_personal, message_type, host, context), errands)
        else:
            for job in alike:
                outcomes += _attempt(partial(_shared, host, job), job.clients)
    return pack_outcomes(outcomes)


def _attempt(work: Callable[[list[Task]], list[RecordDict]], tasks: list[Task]) -> list[Outcome]:
    try:
        return list(work(tasks))
    except Exception as error:
        if len(tasks) == 1:
            return [describe(error)]
    # One client's trouble must not cost the others their turn, so each tries again alone.
    return [_attempt(work, [task])[0] for task in tasks]


def _shared(host: Host, job: Job, clients: list[str]) -> list[RecordDict]:
    if job.message_type not in HANDLERS:
        raise FedGenError(f"it has no answer to a '{job.message_type}' message")
    return HANDLERS[job.message_type](host, replace(job, clients=clients))


def _personal(
    message_type: str, host: Host, context: Context, post: list[tuple[str, RecordDict]]
) -> list[RecordDict]:
    from fedgen_app.node import author, reviewer  # they bring torch
    from fedgen_app.node.desk import Desk, Errand, enrol

    handlers = {
        personal.ENROL: enrol,
        personal.ADAPT: author.adapt,
        personal.REVIEW: reviewer.review,
        personal.SETTLE: author.settle,
        personal.TEST_PERSONAL: reviewer.test_personal,
    }
    errands = [Errand.read(client, content) for client, content in post]
    return handlers[message_type](Desk(host, context, errands[0].request), errands)


def _survey(host: Host, job: Job) -> list[RecordDict]:
    return [to_json(host.sites.survey(name).model_dump_json()) for name in job.clients]


def _describe(host: Host, job: Job) -> list[RecordDict]:
    plan, raw = Plan.model_validate_json(from_json(job.content)), host.settings.model.raw_windows
    return [
        to_json(host.sites.statistics(name, plan, raw).model_dump_json()) for name in job.clients
    ]


def _audit(stage: str, host: Host, job: Job) -> list[RecordDict]:
    from fedgen_app.audit.measure import answer  # it brings scipy

    question, replies = from_record(job.content.array_records[ARRAYS]), []
    for name in job.clients:
        told = answer(stage, host.audit_rows(name, last_use=stage == TRIAL).sample(), question)
        replies.append(RecordDict({ARRAYS: to_record(told)}))
    return replies


HANDLERS: dict[str, Callable[[Host, Job], list[RecordDict]]] = {
    SURVEY: _survey,
    DESCRIBE: _describe,
    **{f"{AUDIT}_{stage}": partial(_audit, stage) for stage in STAGES},
    TRAIN: lambda host, job: host.workbench.train(job),
    VALIDATE: lambda host, job: host.workbench.score(job),
    TALLY_VALIDATION: lambda host, job: host.workbench.tally(job, "validation"),
    TEST: lambda host, job: host.workbench.tally(job, "test"),
}
