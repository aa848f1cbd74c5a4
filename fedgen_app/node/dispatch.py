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
from fedgen_app.common.errors import FedGenError, describe_error
from fedgen_app.common.formatting import escape_controls
from fedgen_app.config.names import PERSONAL_STRATEGIES
from fedgen_app.datasets.cache import caching_in
from fedgen_app.node import schema_handlers as describing
from fedgen_app.node.config import NodeConfig
from fedgen_app.node.consent import check_consent, is_simulated
from fedgen_app.node.deployed import DeployedNode
from fedgen_app.node.simulated import SimulatedNode, simulated_node
from fedgen_app.queries import personal
from fedgen_app.queries.records import (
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
from fedgen_app.transport.jobs import Job, Outcome, RunSpec, Unpacked, pack_outcomes, unpack_jobs

Task = TypeVar("Task")

FOR_UNSEEN_SITES = (PREPARE, TEST, personal.ENROL, personal.TEST_PERSONAL)


def introduce(envelope: RecordDict, context: Context) -> RecordDict:
    """The node's clients, or why it cannot list them."""
    run_spec, _ = unpack_jobs(envelope)
    try:
        with _hosting(run_spec, context) as host:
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
    run_spec, jobs = unpack_jobs(envelope)
    try:
        with _hosting(run_spec, context) as host:
            outcomes = _outcomes(host, context, jobs)
    except FedGenError as error:
        outcomes = [_told(error, context)] * sum(len(job.clients) for job in jobs)
    return Unpacked(outcomes) if is_simulated(context) else pack_outcomes(outcomes)


@contextmanager
def _hosting(run_spec: RunSpec, context: Context) -> Iterator[SimulatedNode]:
    if node_config := NodeConfig.of(context):
        with caching_in(node_config.state / "cache"):
            yield DeployedNode(context.run_id, run_spec, node_config)
    else:
        yield simulated_node(context.run_id, run_spec)


def _outcomes(host: SimulatedNode, context: Context, jobs: list[Job]) -> list[Outcome]:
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
            print(escape_controls(f"Error: {error}"), file=sys.stderr, flush=True)
        else:
            traceback.print_exception(error)
    return describe_error(error)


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


def _shared(
    host: SimulatedNode, job: Job, context: Context, clients: list[str]
) -> list[RecordDict]:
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
    message_type: str, host: SimulatedNode, context: Context, post: list[tuple[str, RecordDict]]
) -> list[RecordDict]:
    from fedgen_app.node.personal import (
        author,  # they bring torch
        reviewer,
    )
    from fedgen_app.node.personal.context import ClientRequest, PersonalizationContext, enrol

    handlers = {
        personal.ENROL: enrol,
        personal.ADAPT: author.adapt,
        personal.REVIEW: reviewer.review,
        personal.SETTLE: author.settle,
        personal.TEST_PERSONAL: reviewer.test_personal,
    }
    errands = [ClientRequest.read(client, content) for client, content in post]
    return handlers[message_type](
        PersonalizationContext(host, context, errands[0].request), errands
    )


def _audit(stage: str, host: SimulatedNode, job: Job) -> list[RecordDict]:
    from fedgen_app.audit.measure import site_statistics  # it brings scipy

    question, replies = from_record(job.content.array_records[ARRAYS]), []
    for name in job.clients:
        told = site_statistics(
            stage, host.audit_rows(name, last_use=stage == TRIAL).sample(), question
        )
        replies.append(RecordDict({ARRAYS: to_record(told)}))
    return replies


DESCRIBING = {
    SURVEY: describing.survey,
    SKETCH: describing.sketch,
    DESCRIBE: describing.describe,
    PREPARE: describing.check,
}
HANDLERS: dict[str, Callable[[SimulatedNode, Job], list[RecordDict]]] = {
    **{f"{AUDIT}_{stage}": partial(_audit, stage) for stage in STAGES},
    TRAIN: lambda host, job: host.runtime.train_handler.train(job),
    VALIDATE: lambda host, job: host.runtime.score(job),
    TALLY_VALIDATION: lambda host, job: host.runtime.tally(job, "validation"),
    TEST: lambda host, job: host.runtime.tally(job, "test"),
}
