"""A node's replies while the schema is agreed: surveys, sketches, statistics and checks."""

import os
from contextlib import suppress

from flwr.app import ConfigRecord, Context, RecordDict

from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.differences.reference import References
from fedgen_app.datasets.overlap import KEY_BYTES, SiteSketches
from fedgen_app.datasets.plan import Plan
from fedgen_app.node.simulated import SimulatedNode
from fedgen_app.privacy.sealing import new_secret, public_key, seal, unseal
from fedgen_app.queries.records import (
    COLUMNS,
    ENCODE,
    READERS,
    SEALED_KEY,
    config_in,
    from_json,
    to_json,
)
from fedgen_app.transport.jobs import Job

PRIVATE_KEY = "fedgen/private-key"


def own_public_key(context: Context) -> str:
    """Return the key to which a site seals this run's hashing key. Flower keeps the other half."""
    if PRIVATE_KEY not in context.state:
        context.state[PRIVATE_KEY] = ConfigRecord({PRIVATE_KEY: new_secret()})
    return public_key(config_in(context.state)[PRIVATE_KEY])


def survey(host: SimulatedNode, job: Job, context: Context) -> list[RecordDict]:
    """Profile each client's columns. One that gets the nodes' keys draws the hashing key."""
    readers = config_in(job.content).get(READERS)
    sealed = seal(os.urandom(KEY_BYTES), readers, _label(context)).hex() if readers else ""
    surveys = (
        host.sites.survey(name).model_copy(update={"sealed_key": sealed}) for name in job.clients
    )
    return [to_json(each.model_dump_json(exclude_defaults=True)) for each in surveys]


def sketch(host: SimulatedNode, job: Job, context: Context) -> list[RecordDict]:
    key, columns = _hashing_key(job, context), config_in(job.content)[COLUMNS]
    found = (host.sites.sketch(name, columns, key) if key else {} for name in job.clients)
    return [to_json(SiteSketches(each).model_dump_json()) for each in found]


def describe(host: SimulatedNode, job: Job, context: Context) -> list[RecordDict]:
    plan, raw = Plan.model_validate_json(from_json(job.content)), host.settings.model.raw_windows
    replies = []
    for name in job.clients:
        statistics = host.sites.statistics(name, plan, raw)
        host.log(statistics.findings.questions)
        replies.append(to_json(statistics.model_dump_json(exclude_defaults=True)))
    host.sites.forget_descriptions(job.clients)
    return replies


def check(host: SimulatedNode, job: Job, context: Context) -> list[RecordDict]:
    """Compare each unseen site with the training sites, and encode the rows if asked to."""
    references = References.model_validate_json(from_json(job.content))
    schema, key = (
        host.schema.model_copy(update={"references": references}),
        _hashing_key(job, context),
    )
    replies = []
    for name in job.clients:
        found = host.sites.check(name, schema, key)
        host.log(found.findings.questions)
        if config_in(job.content)[ENCODE] and not found.findings.questions:
            host.prepare(name)
        replies.append(to_json(found.model_dump_json(exclude_defaults=True)))
    return replies


def _hashing_key(job: Job, context: Context) -> bytes | None:
    """Return None on a node that has restarted or come late, which then sends no sketch."""
    with suppress(KeyError, FedGenError):
        sealed, secret = config_in(job.content)[SEALED_KEY], config_in(context.state)[PRIVATE_KEY]
        return unseal(bytes.fromhex(sealed), secret, _label(context))
    return None


def _label(context: Context) -> list[str | int]:
    return ["hashing key", context.run_id]
