"""Every reply, and every error, leaves a node through `release`."""

import sys
import traceback
from typing import Any

from flwr.app import ConfigRecord, Context, Error

from fedgen_app.common.errors import FedGenError, WriteError, describe_error
from fedgen_app.common.formatting import escape_controls
from fedgen_app.node.consent import Consent
from fedgen_app.privacy.sealing import Sealed
from fedgen_app.queries.base import Query, Release, WithPayloads, encode
from fedgen_app.transport.jobs import CANNOT_WRITE, FAILED, Outcome


def release(query: Query[Any, Any] | None, result: Any, context: Context) -> Outcome:
    """Return what the query's release rule lets the server see of a reply or an exception."""
    if query is None or isinstance(result, Exception):
        return _public_error(result, context)
    if not isinstance(result, query.reply):
        return Error(FAILED, f"its reply to {query.name} is not of the declared type")
    if query.release == Release.OPT_IN and not Consent.of(context).share_scores:
        fields = type(result).model_fields
        result = result.model_copy(update={n: fields[n].default for n in query.opt_in_fields})
    payloads = result.payloads.values() if isinstance(result, WithPayloads) else ()
    if not all(isinstance(each, Sealed) for each in payloads):
        return Error(FAILED, f"its reply to {query.name} has a payload that is not sealed")
    content = encode(result)
    if query.release == Release.SUM and ConfigRecord in map(type, content.values()):
        return Error(FAILED, f"its reply to {query.name} holds more than numbers")
    return content


def log_error(problem: object) -> None:
    print(escape_controls(f"Error: {problem}"), file=sys.stderr, flush=True)


def _public_error(error: Exception, context: Context) -> Error:
    """Leave out the cells that an error quotes. A real node's own log gets all of it."""
    if "client" in context.node_config:
        if isinstance(error, FedGenError):
            log_error(error)
        else:
            traceback.print_exception(error)
    return Error(CANNOT_WRITE if isinstance(error, WriteError) else FAILED, describe_error(error))
