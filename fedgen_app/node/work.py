"""Doing what a message asks of a node and its clients."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TypeVar

from flwr.app import Context, RecordDict

from fedgen_app.audit import STAGES, TRIAL
from fedgen_app.config.names import PERSONAL_STRATEGIES
from fedgen_app.datasets.cache import caching_in
from fedgen_app.errors import FedGenError, describe
from fedgen_app.node import describing
from fedgen_app.node.consent import check_consent, is_simulated
from fedgen_app.node.host import Host, host_for
from fedgen_app.node.own_host import OwnHost
from fedgen_app.node.premises import Premises
from fedgen_app.transport import personal
from fedgen_app.transport.contents import (
    ARRAYS,
    AUDIT,
    DESCRIBE,
    PREPARE,
    ROUND,
    SKETCH,
    SURVEY,
    TALLY_VALIDATION,
    TEST,
    TRAIN,
    VALIDATE,
    from_record,
    to_record,
)
from fedgen_app.transport.envelope import pack
from fedgen_app.transport.jobs import Briefing, Job, Outcome, Unpacked, pack_outcomes, unpack_jobs
from fedgen_app.wording import printable

Task = TypeVar("Task")

FOR_UNSEEN_SITES = (PREPARE, TEST, personal.ENROL, personal.TEST_PERSONAL)


def introduce(envelope: RecordDict, context: Context) -> RecordDict:
    """The node's clients, or why it cannot list them."""
    briefing, _ = unpack_jobs(envelope)
    try:
        with _hosting(briefing, context) as host:
            if host.settings.strategy in PERSONAL_STRATEGIES:
                check_consent(context)
            report = host.report(context)
            if host.settings.data.train:
                report.public_key = describing.own_public_key(context)
            return pack(report.model_dump(), [])
    except Exception as error:
        reason, client = _told(error, context), context.node_config.get("client")
        return pack(f"{client}: {reason}" if client else reason, [])


def serve(envelope: RecordDict, context: Context) -> RecordDict:
    briefing, jobs = unpack_jobs(envelope)
    try:
        with _hosting(briefing, context) as host:
            outcomes = _outcomes(host, context, jobs)
    except FedGenError as error:
        outcomes = [_told(error, context)] * sum(len(job.clients) for job in jobs)
    return Unpacked(outcomes) if is_simulated(context) else pack_outcomes(outcomes)


@contextmanager
def _hosting(briefing: Briefing, context: Context) -> Iterator[Host]:
    if premises := Premises.of(context):
        with caching_in(premises.state / "cache"):
            yield OwnHost(context.run_id, briefing, premises)
    else:
        yield host_for(context.run_id, briefing)


def _outcomes(host: Host, context: Context, jobs: list[Job]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for job in jobs:
        host.check_request(job.clients, is_test=job.message_type in FOR_UNSEEN_SITES)
    for message_type, alike in groupby(jobs, key=lambda job: job.message_type):
        if message_type in personal.EXCHANGES:
            # Each client has its own post, but they still train as a stack and share a node's cap.
            errands = [(client, job.content) for job in alike for client in job.clients]
            outcomes += _attempt(partial(_personal, message_type, host, context), errands, context)
        else:
            for job in alike:
                outcomes += _attempt(partial(_shared, host, job, context), job.clients, context)
    return outcomes


def _told(error: Exception, context: Context) -> str:
    """What the server may hear of it. A real node's own log gets all."""
    if "client" in context.node_config:
        if isinstance(error, FedGenError):
            print(printable(f"Error: {error}"), file=sys.stderr, flush=True)
        else:
            traceback.print_exception(error)
    return describe(error)


def _attempt(
    work: Callable[[list[Task]], list[RecordDict]], tasks: list[Task], context: Context
) -> list[Outcome]:
    try:
        return list(work(tasks))
    except Exception as error:
        if len(tasks) == 1:
            return [_told(error, context)]
    # One client's trouble must not cost the others their turn, so each tries again alone.
    return [_attempt(work, [task], context)[0] for task in tasks]


def _shared(host: Host, job: Job, context: Context, clients: list[str]) -> list[RecordDict]:
    if job.message_type in DESCRIBING:
        return DESCRIBING[job.message_type](host, replace(job, clients=clients), context)
    if job.message_type not in HANDLERS:
        raise FedGenError(f"it has no answer to a '{job.message_type}' message")
    replies = HANDLERS[job.message_type](host, replace(job, clients=clients))
    if ROUND in job.content:
        for reply in replies:
            reply[ROUND] = job.content[ROUND]
    return replies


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


def _audit(stage: str, host: Host, job: Job) -> list[RecordDict]:
    from fedgen_app.audit.measure import answer  # it brings scipy

    question, replies = from_record(job.content.array_records[ARRAYS]), []
    for name in job.clients:
        told = answer(stage, host.audit_rows(name, last_use=stage == TRIAL).sample(), question)
        replies.append(RecordDict({ARRAYS: to_record(told)}))
    return replies


DESCRIBING = {
    SURVEY: describing.survey,
    SKETCH: describing.sketch,
    DESCRIBE: describing.describe,
    PREPARE: describing.check,
}
HANDLERS: dict[str, Callable[[Host, Job], list[RecordDict]]] = {
    **{f"{AUDIT}_{stage}": partial(_audit, stage) for stage in STAGES},
    TRAIN: lambda host, job: host.workbench.coach.train(job),
    VALIDATE: lambda host, job: host.workbench.score(job),
    TALLY_VALIDATION: lambda host, job: host.workbench.tally(job, "validation"),
    TEST: lambda host, job: host.workbench.tally(job, "test"),
}
