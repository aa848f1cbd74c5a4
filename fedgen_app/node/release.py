"""Every reply, and every error, leaves a node through `release`, under the node's policy."""

import sys
import traceback
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from flwr.app import ConfigRecord, Context, Error

from fedgen_app.common.errors import FedGenError, WriteError, describe_error
from fedgen_app.common.formatting import escape_controls, join_limited
from fedgen_app.node.consent import Consent
from fedgen_app.node.send_log import IN_THE_CLEAR
from fedgen_app.privacy.noise import noise_sharers, with_noise
from fedgen_app.privacy.sealing import Sealed
from fedgen_app.queries.base import Query, Release, WithPayloads, encode
from fedgen_app.transport.jobs import CANNOT_WRITE, FAILED, WITHHELD, Outcome

if TYPE_CHECKING:
    from fedgen_app.node.base import Node
    from fedgen_app.node.masking import SecureSum

NAMES_SHOWN = 12
PROTECTION = {
    Release.SEALED: "encrypted for other sites, under keys that they signed",
    Release.OPT_IN: "models encrypted for other sites; any scores readable by the server",
    Release.SHARES: "of use only with enough other sites' shares",
}


class PolicyError(FedGenError):
    """The node's policy refuses a reply, for a reason that may leave the site."""


class WithheldError(PolicyError):
    """The node's policy keeps a reply at the site, and the run may go on without it."""


class Released(NamedTuple):
    outcome: Outcome
    protection: str = IN_THE_CLEAR  # in words, for the send log


@dataclass(frozen=True)
class Asked:
    """One client is asked this, perhaps as its part of a secure sum."""

    node: "Node"
    client: str
    request: Any = None
    secure: "SecureSum | None" = None


def check_policy(query: Query[Any, Any], asked: Asked) -> None:
    """Raise if the reply may not leave, before any work is done for it."""
    node, client = asked.node, asked.client
    is_private = query.release in (Release.NOISY, Release.PUBLIC)
    if query.release != Release.SHARES and is_private != bool(node.settings.privacy.epsilon):
        raise PolicyError(f"{query.name} does not fit this run's privacy.epsilon")
    if query.release in (Release.SUM, Release.UPDATE) and not (asked.secure or node.shows_updates):
        raise PolicyError("its node sends this only under secure aggregation (release-updates)")
    if why := query.release != Release.SHARES and node.sits_out(client):
        raise WithheldError(why)
    check_permission(query, asked)


def check_permission(query: Query[Any, Any], asked: Asked) -> None:
    node = asked.node
    if query.permission and not getattr(node.policy, query.permission):
        raise WithheldError(f"its policy has {query.permission.replace('_', '-')} = false")
    if query.scores_test_rows and node.row_counts(asked.client)["test"] < node.min_cell:
        raise WithheldError(f"it has fewer than {node.min_cell} test rows (min-cell)")


def release(query: Query[Any, Any], result: Any, context: Context, asked: Asked) -> Released:
    """Return what the query's release rule lets the server see of a reply."""
    if not isinstance(result, query.reply):
        raise FedGenError(f"its reply to {query.name} is not of the declared type")
    if query.release == Release.OPT_IN and not (
        Consent.of(context).share_scores and asked.node.policy.release_scores
    ):
        fields = type(result).model_fields
        result = result.model_copy(update={n: fields[n].default for n in query.opt_in_fields})
    payloads = result.payloads.values() if isinstance(result, WithPayloads) else ()
    if not all(isinstance(each, Sealed) for each in payloads):
        raise FedGenError(f"its reply to {query.name} has a payload that is not sealed")
    node, secure, protection = asked.node, asked.secure, list[str]()
    needed = node.policy.min_sites
    if query.release == Release.NOISY:
        sharers, cost = noise_sharers(len(secure.trusted) if secure else 1), asked.request.cost
        spent = node.charge(context, asked.client, cost)
        result = {name: with_noise(each, (cost * sharers) ** -0.5) for name, each in result.items()}
        needed, protection = max(needed, sharers), [f"with noise, {spent}"]
        protection += [] if secure else [IN_THE_CLEAR]
    if secure:
        result = secure.mask(asked.client, asked.request, result, node.task, needed)
        others = join_limited([n for n in secure.session.names if n != asked.client], NAMES_SHOWN)
        protection.append(f"masked: the server reads only its sum with {others}")
    content = encode(result)
    if query.release == Release.SUM and not secure and ConfigRecord in map(type, content.values()):
        raise FedGenError(f"its reply to {query.name} holds more than numbers")
    return Released(content, "; ".join(protection) or PROTECTION.get(query.release, IN_THE_CLEAR))


def release_error(error: Exception, context: Context) -> Released:
    """Leave out the cells that an error quotes. A real node's own log gets all of it."""
    if "client" in context.node_config:
        if isinstance(error, FedGenError):
            log_error(error)
        else:
            traceback.print_exception(error)
    codes: dict[type, int] = {WriteError: CANNOT_WRITE, WithheldError: WITHHELD}
    return Released(Error(codes.get(type(error), FAILED), describe_error(error)))


def log_error(problem: object) -> None:
    print(escape_controls(f"Error: {problem}"), file=sys.stderr, flush=True)
