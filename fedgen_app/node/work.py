"""Doing what a message asks of a node and its clients."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from flwr.app import Context, RecordDict

from fedgen_app.audit import STAGES, TRIAL
from fedgen_app.datasets.plan import Plan
from fedgen_app.errors import FedGenError, describe
from fedgen_app.node.host import Host, host_for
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
    return pack_outcomes([outcome for job in jobs for outcome in _attempt(host, job)])


def _attempt(host: Host, job: Job) -> list[Outcome]:
    if job.message_type not in HANDLERS:
        return [f"it has no answer to a '{job.message_type}' message"] * len(job.clients)
    try:
        return list(HANDLERS[job.message_type](host, job))
    except Exception as error:
        if len(job.clients) == 1:
            return [describe(error)]
    # One client's trouble must not cost the others their turn, so each tries again alone.
    return [_attempt(host, replace(job, clients=[client]))[0] for client in job.clients]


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
