"""Route each query in a message to its handler, and the results through `release`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pkgutil import resolve_name
from typing import Any

from flwr.app import Context, Error, RecordDict

from fedgen_app.common.errors import FedGenError, PrivateError, WriteError, describe_error
from fedgen_app.config.names import PERSONAL_STRATEGIES
from fedgen_app.datasets.cache import use_cache_folder
from fedgen_app.node import send_log
from fedgen_app.node.base import ClientRequest, Node
from fedgen_app.node.budget import BudgetError
from fedgen_app.node.config import NodeConfig, state_folder
from fedgen_app.node.consent import Consent, check_consent, is_simulated
from fedgen_app.node.deployed import DeployedNode
from fedgen_app.node.masking import SecureSum, without_masking
from fedgen_app.node.release import (
    Asked,
    PolicyError,
    Released,
    check_policy,
    release,
    release_error,
)
from fedgen_app.node.simulated import OWN_DATA, simulated_node
from fedgen_app.queries import personal, private, schema, subgroups, training
from fedgen_app.queries.audit import AUDIT, WORDS
from fedgen_app.queries.base import Query, decode
from fedgen_app.queries.clients import LIST_CLIENTS
from fedgen_app.queries.records import ROUND
from fedgen_app.queries.secure import UNMASK
from fedgen_app.transport.jobs import Job, Outcome, RunSpec, Unpacked, pack_outcomes, unpack_jobs

# A handler takes the node, Flower's context and the clients' requests, and gives a reply for each.
# It is imported only when needed, so that a real node's worker loads no more than it uses.
HANDLERS: dict[Query[Any, Any], str] = {
    schema.PROFILE_COLUMNS: "schema_handlers:profile_columns",
    schema.SKETCH: "schema_handlers:sketch",
    schema.DESCRIBE: "schema_handlers:describe",
    schema.OUTLINE: "schema_handlers:outline",
    schema.SCALING: "schema_handlers:scaling",
    private.HEADER: "private_handlers:header",
    private.HISTOGRAMS: "private_handlers:histograms",
    private.SITE_HISTOGRAMS: "private_handlers:histograms",
    private.LETTERS: "private_handlers:letters",
    private.GRAM: "private_handlers:gram",
    private.GRADIENT: "private_handlers:gradient",
    private.FITTED_SCORES: "private_handlers:fitted_scores",
    private.TEST_SCORES: "private_handlers:test_scores",
    private.UNSEEN_SCORES: "private_handlers:test_scores",
    UNMASK: "masking:unmask",
    training.TEST_TOGETHER: "evaluate_handlers:count_test",
    schema.CHECK: "schema_handlers:check",
    **{query: f"audit_handlers:{stage}" for stage, query in AUDIT.items()},
    WORDS: "audit_handlers:words",
    training.TRAIN: "train_handler:train",
    training.VALIDATE: "evaluate_handlers:validate",
    training.COUNT_VALIDATION: "evaluate_handlers:count_validation",
    training.TEST: "evaluate_handlers:count_test",
    training.COUNT_HELD_OUT: "evaluate_handlers:count_held_out",
    training.REGRESSION_SUMS: "regression_handlers:sums",
    training.INFORMATION: "regression_handlers:information",
    training.CONTRIBUTIONS: "contribution_handler:contributions",
    training.TEST_LOCAL: "local_model:train_and_test",
    subgroups.SUBGROUP_VALUES: "subgroup_handlers:values",
    subgroups.SUBGROUP_SUMS: "subgroup_handlers:sums",
    subgroups.UNSEEN_SUBGROUP_SUMS: "subgroup_handlers:unseen_sums",
    personal.ENROL: "personal.context:enrol",
    personal.ADAPT: "personal.author:adapt",
    personal.REVIEW: "personal.reviewer:review",
    personal.SELECT: "personal.author:select",
    personal.TEST_PERSONAL: "personal.reviewer:score_peers",
}
QUERIES = {query.name: query for query in HANDLERS}


def list_clients(envelope: RecordDict, context: Context) -> RecordDict:
    """Reply with the node's clients, or with why it cannot list them."""
    run_spec = unpack_jobs(envelope)[0]
    try:
        with _open_node(run_spec, context) as node:
            if node.settings.strategy in PERSONAL_STRATEGIES:
                check_consent(context)
            with _hiding_row_errors(node, context):
                report = node.report(context)
            report.policy, report.shows_updates = node.policy, node.shows_updates
            report.key = (keyring := node.keyring(context)).signed(keyring.secret)
            released = release(LIST_CLIENTS, report, context, Asked(node, ""))
    except Exception as error:
        released = release_error(error, context)
    job = Job(LIST_CLIENTS.name, RecordDict(), [""])
    [outcome] = _logged(run_spec, [job], [released], context)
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
            released: list[Released] = []
            for name, group in groupby(map(without_masking, jobs), lambda job: job.message_type):
                released += _answer(QUERIES[name], list(group), node, run_spec, context)
    except Exception as error:  # Flower would send on its raw text
        released = [release_error(error, context)] * sum(len(job.clients) for job in jobs)
    outcomes = _logged(run_spec, jobs, released, context)
    return Unpacked(outcomes) if is_simulated(context) else pack_outcomes(outcomes)


@contextmanager
def _open_node(run_spec: RunSpec, context: Context) -> Iterator[Node]:
    if node_config := NodeConfig.of(context):
        if not re.fullmatch("[0-9a-f]{16}", run_spec.run):
            raise FedGenError("the run has no valid name, under which to keep its accounts")
        with use_cache_folder(node_config.state / "cache"):
            node = DeployedNode(context.run_id, run_spec, node_config)
            node_config.check_approved(node.settings.data, keeps_refused=True)
            yield node
    elif is_simulated(context) or Consent.of(context).trust_server:
        yield simulated_node(context.run_id, run_spec)
    else:
        raise FedGenError(
            f"Node {context.node_id} names no data of its own, and reads no path that a server "
            f"names. {OWN_DATA} Among machines of your own, add trust-server=true instead."
        )


@contextmanager
def _hiding_row_errors(node: Node, context: Context) -> Iterator[None]:
    """Under differential privacy, keep at a real site any error that its rows may have caused."""
    try:
        yield
    except Exception as error:
        is_safe = isinstance(error, BudgetError | PolicyError | WriteError) or not NodeConfig.of(
            context
        )
        if is_safe or not node.settings.privacy.epsilon:
            raise
        shown = str(error) if isinstance(error, FedGenError) else describe_error(error)
        raise PrivateError(shown, "its node met an error, which is in its own output") from None


def _answer(
    query: Query[Any, Any], jobs: list[Job], node: Node, run_spec: RunSpec, context: Context
) -> Iterator[Released]:
    handler = resolve_name(f"{__package__}.{HANDLERS[query]}")
    results: dict[int, Released] = {}
    allowed: dict[int, Asked] = {}
    by_client = [job for job in jobs for _ in job.clients]

    @contextmanager
    def failing(*indices: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            results.update(dict.fromkeys(indices, release_error(error, context)))

    def attempt(indices: list[int]) -> None:
        requests = [ClientRequest(allowed[at].client, allowed[at].request) for at in indices]
        try:
            with _hiding_row_errors(node, context):
                replies = list(handler(node, context, requests))
        except Exception as error:
            if len(indices) == 1:
                results[indices[0]] = release_error(error, context)
                return
            # One client's error must not cost the others their round, so each tries again alone.
            for at in indices:
                attempt([at])
            return
        for at in indices:
            with failing(at):
                results[at] = release(query, replies.pop(0), context, allowed[at])

    first = 0
    for job in jobs:
        indices, first = range(first, first + len(job.clients)), first + len(job.clients)
        with failing(*indices):
            request, secure = decode(query.request, job.content), None
            if job.masking and query.summation:
                keyring = node.keyring(context)
                secure = SecureSum.of(job, request, query.summation, run_spec, keyring)
            for at, client in zip(indices, job.clients, strict=True):
                with failing(at), _hiding_row_errors(node, context):
                    check_policy(query, asked := Asked(node, client, request, secure))
                    allowed[at] = asked
    if allowed:
        attempt(list(allowed))
    for at, job in enumerate(by_client):
        if ROUND in job.content and isinstance(outcome := results[at].outcome, RecordDict):
            outcome[ROUND] = job.content[ROUND]  # the server's own record, echoed
        yield results[at]


def _logged(
    run_spec: RunSpec, jobs: list[Job], released: list[Released], context: Context
) -> list[Outcome]:
    """Return the outcomes once a real node's send log has them. If it cannot, none leaves."""
    outcomes = [each.outcome for each in released]
    if "client" not in context.node_config:
        return outcomes
    by_client = [job for job in jobs for _ in job.clients]
    try:
        entries = (_entry(run_spec, *each) for each in zip(by_client, released, strict=True))
        send_log.append(state_folder(context), entries)
    except FedGenError as error:
        unlogged = release_error(error, context).outcome
        return [each if isinstance(each, Error) else unlogged for each in outcomes]
    return outcomes


def _entry(run_spec: RunSpec, job: Job, released: Released) -> send_log.Entry:
    outcome, number = released.outcome, job.content[ROUND][ROUND] if ROUND in job.content else None
    contents = QUERIES.get(job.message_type, LIST_CLIENTS).contents
    details = {
        "round": number if isinstance(number, int) else None,
        "protection": released.protection,
    }
    return send_log.Entry.of(run_spec.run, job.message_type, contents, outcome, **details)
