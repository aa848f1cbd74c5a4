"""Waiting for the nodes at the start of a run, which may begin with none in sight."""

import time
from collections.abc import Collection

from fedgen_app.common.errors import FedGenError, ResumableError, suggest
from fedgen_app.common.formatting import join_limited, print_lines
from fedgen_app.common.normalize import name_key
from fedgen_app.config.data import TEST_SUFFIX, DataSettings
from fedgen_app.queries.clients import ClientInfo
from fedgen_app.transport.polling_grid import pause
from fedgen_app.transport.registry import ClientRegistry

NAMES_SHOWN = 12
SECONDS_BEFORE_SAYING = 15


def wait_for_nodes(registry: ClientRegistry, data: DataSettings) -> None:
    """Until all are there, or until the deadline if a quorum is. A refused node stops the run."""
    federation, started, said = registry.federation, time.monotonic(), ""
    known = dict(registry.members)
    skipped, unseen = set(map(name_key, data.skip_clients)), set(map(name_key, data.test_clients))
    expected = [name for name in federation.clients or known if name_key(name) not in skipped]
    while True:
        if refusals := registry.refresh():
            raise FedGenError("\n".join(dict.fromkeys(refusals)))
        there, waited = set(map(name_key, registry.hosts)), time.monotonic() - started
        missing = sorted({name for name in expected if name_key(name) not in there})
        if _all_there(registry, missing) or waited >= federation.connect_timeout:
            break
        if waited > SECONDS_BEFORE_SAYING and missing and said != _roll(registry, missing):
            said = _roll(registry, missing)
            print_lines(f"Waiting up to {federation.connect_timeout - waited:.0f} s more. {said}")
        pause(started)

    if registry.has_own_data or (expected and not registry.reports):
        for name in set(missing) - registry.members.keys():
            registry.members[name] = ClientInfo(
                name=name, held_out=name_key(name) in unseen, rows={}
            )
        members = list(registry.members.items())
        registry.members = dict(members[: len(known)] + sorted(members[len(known) :]))
        _require_quorum(registry, missing)
        _check_names(registry, data)
    else:
        registry.members = {name: registry.members[name] for name in sorted(registry.hosts)}
        _require_all(registry, known.values())


def _all_there(registry: ClientRegistry, missing: list[str]) -> bool:
    if registry.has_own_data:
        return not (missing or registry.silent)
    return len(registry.reports) >= _nodes_expected(registry)


def _nodes_expected(registry: ClientRegistry) -> int:
    return max((report.nodes_expected or 1 for report in registry.reports.values()), default=1)


def _roll(registry: ClientRegistry, missing: list[str]) -> str:
    there = join_limited(sorted(registry.hosts), NAMES_SHOWN) or "nobody"
    return (
        f"There: {there}. Expected too: {join_limited(missing, NAMES_SHOWN) or 'nobody by name'}."
    )


def _require_quorum(registry: ClientRegistry, missing: list[str]) -> None:
    federation = registry.federation
    training = [name for name, member in registry.members.items() if not member.held_out]
    there, needed = len(registry.hosts.keys() & training), federation.needed(len(training))
    if not (training or missing):
        raise FedGenError("No node has a client that trains. Check data.test-clients and unseen.")
    if there < needed:
        raise ResumableError(
            f"After {federation.connect_timeout:g} s, {there} of {len(training)} training clients "
            f"had answered, and federation.quorum needs {needed}. {_roll(registry, missing)} "
            "Start the others, or raise federation.connect-timeout."
        )
    if missing:
        print_lines(
            f"Note: beginning without {join_limited(missing, NAMES_SHOWN)}, who may still join."
        )


def _check_names(registry: ClientRegistry, data: DataSettings) -> None:
    """No node sees all the names. A misspelt one would let a site train, or in the wrong unit."""
    clients, skipped = list(registry.members), set(map(name_key, data.skip_clients))
    others = [name for report in registry.reports.values() for name in report.known_as]
    keys = set(map(name_key, [*clients, *others]))
    if unknown := [name for name in data.test_clients if name_key(name) not in keys | skipped]:
        raise FedGenError(
            f"data.test-clients: no node is called '{unknown[0]}'. {suggest(unknown[0], clients)} "
            "To wait for it, list it in federation.clients."
        )
    named = {*clients, *others, *data.skip_clients}
    if unknown := [name for name in data.sites if named.isdisjoint([name, name + TEST_SUFFIX])]:
        problem = f"data.sites: no node has a client or a file '{unknown[0]}'."
        if len(registry.hosts) == len(clients):
            raise FedGenError(f"{problem} {suggest(unknown[0], clients)}")
        print_lines(f"Note: {problem}")
    if unknown := [name for name in data.skip_clients if name_key(name) not in keys]:
        print_lines(
            f"Note: data.skip-clients: no node is called {join_limited(unknown, NAMES_SHOWN)}."
        )


def _require_all(registry: ClientRegistry, known: Collection[ClientInfo]) -> None:
    """Nodes that share the server's files deal out all the clients, so each one is needed."""
    if len(registry.reports) < _nodes_expected(registry):
        raise ResumableError(
            f"After {registry.federation.connect_timeout:g} s, {len(registry.online)} nodes had "
            f"connected and {len(registry.reports)} had answered, of "
            f"{_nodes_expected(registry) if registry.reports else 'at least 1'} expected. "
            "Start the others, or raise federation.connect-timeout."
        )
    before, now = (
        sorted(member.fingerprint for member in members if member.rows and not member.held_out)
        for members in (known, registry.members.values())
    )
    if known and before != now:  # by content, as a file may have been renamed
        raise FedGenError(
            "The training data has changed since the run began. Restore it, or start a new run."
        )
