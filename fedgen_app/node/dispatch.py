"""Route each query in a message to its handler, and the results through `release`."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pkgutil import resolve_name
from typing import Any

from flwr.app import Context, Error, RecordDict

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.names import PERSONAL_STRATEGIES
from fedgen_app.datasets.cache import use_cache_folder
from fedgen_app.node.base import ClientRequest, Node
from fedgen_app.node.config import NodeConfig
from fedgen_app.node.consent import check_consent, is_simulated
from fedgen_app.node.deployed import DeployedNode
from fedgen_app.node.release import release
from fedgen_app.node.schema_handlers import own_public_key
from fedgen_app.node.simulated import simulated_node
from fedgen_app.queries import personal, schema, training
from fedgen_app.queries.audit import AUDIT
from fedgen_app.queries.base import Query, decode
from fedgen_app.queries.clients import LIST_CLIENTS
from fedgen_app.queries.records import ROUND
from fedgen_app.transport.jobs import Job, Outcome, RunSpec, Unpacked, pack_outcomes, unpack_jobs

# A handler takes the node, Flower's context and the clients' requests, and gives a reply for each.
# It is imported only when needed, because a real node starts a process for every message.
HANDLERS: dict[Query[Any, Any], str] = {
    schema.PROFILE_COLUMNS: "schema_handlers:profile_columns",
    schema.SKETCH: "schema_handlers:sketch",
    schema.DESCRIBE: "schema_handlers:describe",
    schema.CHECK: "schema_handlers:check",
    **{query: f"audit_handlers:{stage}" for stage, query in AUDIT.items()},
    training.TRAIN: "train_handler:train",
    training.VALIDATE: "evaluate_handlers:validate",
    training.COUNT_VALIDATION: "evaluate_handlers:count_validation",
    training.TEST: "evaluate_handlers:count_test",
    training.COUNT_HELD_OUT: "evaluate_handlers:count_held_out",
    training.REGRESSION_SUMS: "regression_handlers:sums",
    training.INFORMATION: "regression_handlers:information",
    training.TEST_LOCAL: "local_model:train_and_test",
    personal.ENROL: "personal.context:enrol",
    personal.ADAPT: "personal.author:adapt",
    personal.REVIEW: "personal.reviewer:review",
    personal.SELECT: "personal.author:select",
    personal.TEST_PERSONAL: "personal.reviewer:score_peers",
}
QUERIES = {query.name: query for query in HANDLERS}


def list_clients(envelope: RecordDict, context: Context) -> RecordDict:
    """Reply with the node's clients, or with why it cannot list them."""
    try:
        with _open_node(unpack_jobs(envelope)[0], context) as node:
            if node.settings.strategy in PERSONAL_STRATEGIES:
                check_consent(context)
            report = node.report(context)
            if node.settings.data.train:
                report.public_key = own_public_key(context)
        outcome = release(LIST_CLIENTS, report, context)
    except Exception as error:
        outcome = release(LIST_CLIENTS, error, context)
    if isinstance(outcome, Error) and (client := context.node_config.get("client")):
        outcome = Error(outcome.code, f"{client!s}: {outcome.reason}")
    return pack_outcomes([outcome])


def serve(envelope: RecordDict, context: Context) -> RecordDict:
    """Reply with an outcome for each client of each job."""
    run_spec, jobs = unpack_jobs(envelope)
    try:
        with _open_node(run_spec, context) as node:
            for job in jobs:
                if not (query := QUERIES.get(job.message_type)):
                    raise FedGenError(f"it has no answer to a '{job.message_type}' message")
                node.check_request(job.clients, is_test=query.for_unseen_sites)
            outcomes: list[Outcome] = []
            for name, group in groupby(jobs, key=lambda job: job.message_type):
                outcomes += _answer(name, list(group), node, context)
    except Exception as error:  # Flower would send on its raw text
        outcomes = [release(None, error, context)] * sum(len(job.clients) for job in jobs)
    return Unpacked(outcomes) if is_simulated(context) else pack_outcomes(outcomes)


@contextmanager
def _open_node(run_spec: RunSpec, context: Context) -> Iterator[Node]:
    if node_config := NodeConfig.of(context):
        with use_cache_folder(node_config.state / "cache"):
            yield DeployedNode(context.run_id, run_spec, node_config)
    else:
        yield simulated_node(context.run_id, run_spec)


def _answer(name: str, jobs: list[Job], node: Node, context: Context) -> Iterator[Outcome]:
    query = QUERIES[name]
    handler = resolve_name(f"{__package__}.{HANDLERS[query]}")

    def attempt(requests: list[ClientRequest[Any]]) -> list[Outcome]:
        try:
            return [release(query, reply, context) for reply in handler(node, context, requests)]
        except Exception as error:
            if len(requests) == 1:
                return [release(query, error, context)]
        # One client's error must not cost the others their round, so each tries again alone.
        return [attempt([each])[0] for each in requests]

    decoded = [(job.clients, decode(query.request, job.content)) for job in jobs]
    outcomes = attempt([ClientRequest(client, each) for names, each in decoded for client in names])
    by_client = [job for job in jobs for _ in job.clients]
    for job, outcome in zip(by_client, outcomes, strict=True):
        if ROUND in job.content and isinstance(outcome, RecordDict):
            outcome[ROUND] = job.content[ROUND]  # the server's own record, echoed
        yield outcome
