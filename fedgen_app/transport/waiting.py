"""A run starts by waiting for its nodes, of which none may be connected yet."""

import time
from collections.abc import Collection
from functools import partial

from fedgen_app.common.errors import FedGenError, ResumableError, suggest
from fedgen_app.common.formatting import join_limited, list_reasons, print_lines
from fedgen_app.common.normalize import name_key
from fedgen_app.config.data import TEST_SUFFIX, DataSettings
from fedgen_app.queries.clients import ClientInfo
from fedgen_app.transport.polling_grid import pause
from fedgen_app.transport.registry import ClientRegistry

QUIET_SECONDS = 15
_names = partial(join_limited, limit=12)


def wait_for_nodes(registry: ClientRegistry, data: DataSettings) -> None:
    """Wait for all nodes, or for a quorum at the deadline. A refused node stops the run."""
    federation, started, shown = registry.federation, time.monotonic(), ""
    known = dict(registry.clients)
    skipped, unseen = set(map(name_key, data.skip_clients)), set(map(name_key, data.test_clients))
    expected = [name for name in federation.clients or known if name_key(name) not in skipped]
    while True:
        if refusals := registry.refresh():
            can_pass = all(isinstance(each, ResumableError) for each in refusals)
            raise (ResumableError if can_pass else FedGenError)(
                "\n".join(dict.fromkeys(map(str, refusals)))
            )
        present = set(map(name_key, [*registry.node_of, *registry.sitting_out]))
        waited = time.monotonic() - started
        missing = sorted({name for name in expected if name_key(name) not in present})
        if _all_connected(registry, missing) or waited >= federation.connect_timeout:
            break
        if missing:
            registry.on_wait(f"for sites to connect. {_status(registry, missing)}".rstrip("."))
        if waited > QUIET_SECONDS and missing and shown != _status(registry, missing):
            shown = _status(registry, missing)
            print_lines(f"Waiting up to {federation.connect_timeout - waited:.0f} s more. {shown}")
        pause(started)
    registry.on_wait("")

    trains = any(not client.held_out for client in registry.clients.values())
    if registry.sitting_out and not (trains or missing):
        raise FedGenError(f"Every training site sits out. {list_reasons(registry.sitting_out)}")
    if registry.has_own_data or (expected and not registry.reports):
        for name in set(missing) - registry.clients.keys():
            held_out = name_key(name) in unseen
            registry.clients[name] = ClientInfo(name=name, held_out=held_out, rows={})
        clients = list(registry.clients.items())
        registry.clients = dict(clients[: len(known)] + sorted(clients[len(known) :]))
        _require_quorum(registry, missing)
        _check_names(registry, data)
    else:
        registry.clients = {name: registry.clients[name] for name in sorted(registry.node_of)}
        _require_all(registry, known.values())


def _all_connected(registry: ClientRegistry, missing: list[str]) -> bool:
    if registry.has_own_data:
        return not (missing or registry.unanswered)
    return len(registry.reports) >= _nodes_expected(registry)


def _nodes_expected(registry: ClientRegistry) -> int:
    return max((report.nodes_expected or 1 for report in registry.reports.values()), default=1)


def _status(registry: ClientRegistry, missing: list[str]) -> str:
    present = _names(sorted(registry.node_of)) or "nobody"
    return f"There: {present}. Expected too: {_names(missing) or 'nobody by name'}."


def _require_quorum(registry: ClientRegistry, missing: list[str]) -> None:
    federation = registry.federation
    training = [name for name, client in registry.clients.items() if not client.held_out]
    present, needed = len(registry.node_of.keys() & training), federation.quorum_size(len(training))
    if not (training or missing):
        raise FedGenError("No node has a client that trains. Check data.test-clients and unseen.")
    if present < needed:
        raise ResumableError(
            f"After {federation.connect_timeout:g} s, {present} of {len(training)} training "
            f"clients had answered, and federation.quorum needs {needed}. "
            f"{_status(registry, missing)} Start the others, or raise federation.connect-timeout."
        )
    if missing:
        print_lines(f"Note: beginning without {_names(missing)}, who may still join.")


def _check_names(registry: ClientRegistry, data: DataSettings) -> None:
    """Catch a misspelt name, as no node can. A site could then train, or use a wrong unit."""
    clients, skipped = list(registry.clients), set(map(name_key, data.skip_clients))
    others = [name for report in registry.reports.values() for name in report.known_as]
    others += registry.sitting_out
    keys = set(map(name_key, [*clients, *others]))
    if unknown := [name for name in data.test_clients if name_key(name) not in keys | skipped]:
        raise FedGenError(
            f"data.test-clients: no node is called '{unknown[0]}'. {suggest(unknown[0], clients)} "
            "To wait for it, list it in federation.clients."
        )
    named = {*clients, *others, *data.skip_clients}
    if unknown := [name for name in data.sites if named.isdisjoint([name, name + TEST_SUFFIX])]:
        problem = f"data.sites: no node has a client or a file '{unknown[0]}'."
        if len(registry.node_of) == len(clients):
            raise FedGenError(f"{problem} {suggest(unknown[0], clients)}")
        print_lines(f"Note: {problem}")
    if unknown := [name for name in data.skip_clients if name_key(name) not in keys]:
        print_lines(f"Note: data.skip-clients: no node is called {_names(unknown)}.")


def _require_all(registry: ClientRegistry, known: Collection[ClientInfo]) -> None:
    """Require every node, since nodes that share the server's files divide up the clients."""
    if len(registry.reports) < _nodes_expected(registry):
        raise ResumableError(
            f"After {registry.federation.connect_timeout:g} s, {len(registry.online)} nodes had "
            f"connected and {len(registry.reports)} had answered, of "
            f"{_nodes_expected(registry) if registry.reports else 'at least 1'} expected. "
            "Start the others, or raise federation.connect-timeout."
        )
    before, now = (
        sorted(client.fingerprint for client in clients if client.rows and not client.held_out)
        for clients in (known, registry.clients.values())
    )
    if known and before != now:  # by content, as a file may have been renamed
        raise FedGenError(
            "The training data has changed since the run began. Restore it, or start a new run."
        )
