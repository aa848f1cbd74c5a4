"""Waiting for the nodes at the start of a run, which may begin with none in sight."""

import time
from collections.abc import Collection

from fedgen_app.config.data import TEST_SUFFIX, DataSettings
from fedgen_app.errors import FedGenError, Interruption, suggest
from fedgen_app.spelling import name_key
from fedgen_app.transport.polling_grid import pause
from fedgen_app.transport.roster import Member, Roster
from fedgen_app.wording import say, some

NAMES_SHOWN = 12
SECONDS_BEFORE_SAYING = 15


def muster(roster: Roster, data: DataSettings) -> None:
    """Until all are there, or until the deadline if a quorum is. A refused node stops the run."""
    federation, started, said = roster.federation, time.monotonic(), ""
    known = dict(roster.members)
    skipped, unseen = set(map(name_key, data.skip_clients)), set(map(name_key, data.test_clients))
    expected = [name for name in federation.clients or known if name_key(name) not in skipped]
    while True:
        if refusals := roster.refresh():
            raise FedGenError("\n".join(dict.fromkeys(refusals)))
        there, waited = set(map(name_key, roster.hosts)), time.monotonic() - started
        missing = sorted({name for name in expected if name_key(name) not in there})
        if _all_there(roster, missing) or waited >= federation.connect_timeout:
            break
        if waited > SECONDS_BEFORE_SAYING and missing and said != _roll(roster, missing):
            said = _roll(roster, missing)
            say(f"Waiting up to {federation.connect_timeout - waited:.0f} s more. {said}")
        pause(started)

    if roster.has_own_data or (expected and not roster.reports):
        for name in set(missing) - roster.members.keys():
            roster.members[name] = Member(name=name, held_out=name_key(name) in unseen, rows={})
        members = list(roster.members.items())
        roster.members = dict(members[: len(known)] + sorted(members[len(known) :]))
        _require_quorum(roster, missing)
        _check_names(roster, data)
    else:
        roster.members = {name: roster.members[name] for name in sorted(roster.hosts)}
        _require_all(roster, known.values())


def _all_there(roster: Roster, missing: list[str]) -> bool:
    if roster.has_own_data:
        return not (missing or roster.silent)
    return len(roster.reports) >= _nodes_expected(roster)


def _nodes_expected(roster: Roster) -> int:
    return max((report.nodes_expected or 1 for report in roster.reports.values()), default=1)


def _roll(roster: Roster, missing: list[str]) -> str:
    there = some(sorted(roster.hosts), NAMES_SHOWN) or "nobody"
    return f"There: {there}. Expected too: {some(missing, NAMES_SHOWN) or 'nobody by name'}."


def _require_quorum(roster: Roster, missing: list[str]) -> None:
    federation = roster.federation
    training = [name for name, member in roster.members.items() if not member.held_out]
    there, needed = len(roster.hosts.keys() & training), federation.needed(len(training))
    if not (training or missing):
        raise FedGenError("No node has a client that trains. Check data.test-clients and unseen.")
    if there < needed:
        raise Interruption(
            f"After {federation.connect_timeout:g} s, {there} of {len(training)} training clients "
            f"had answered, and federation.quorum needs {needed}. {_roll(roster, missing)} "
            "Start the others, or raise federation.connect-timeout."
        )
    if missing:
        say(f"Note: beginning without {some(missing, NAMES_SHOWN)}, who may still join.")


def _check_names(roster: Roster, data: DataSettings) -> None:
    """No node sees all the names. A misspelt one would let a site train, or in the wrong unit."""
    clients, skipped = list(roster.members), set(map(name_key, data.skip_clients))
    others = [name for report in roster.reports.values() for name in report.known_as]
    keys = set(map(name_key, [*clients, *others]))
    if unknown := [name for name in data.test_clients if name_key(name) not in keys | skipped]:
        raise FedGenError(
            f"data.test-clients: no node is called '{unknown[0]}'. {suggest(unknown[0], clients)} "
            "To wait for it, list it in federation.clients."
        )
    named = {*clients, *others, *data.skip_clients}
    if unknown := [name for name in data.sites if named.isdisjoint([name, name + TEST_SUFFIX])]:
        problem = f"data.sites: no node has a client or a file '{unknown[0]}'."
        if len(roster.hosts) == len(clients):
            raise FedGenError(f"{problem} {suggest(unknown[0], clients)}")
        say(f"Note: {problem}")
    if unknown := [name for name in data.skip_clients if name_key(name) not in keys]:
        say(f"Note: data.skip-clients: no node is called {some(unknown, NAMES_SHOWN)}.")


def _require_all(roster: Roster, known: Collection[Member]) -> None:
    """Nodes that share the server's files deal out all the clients, so each one is needed."""
    if len(roster.reports) < _nodes_expected(roster):
        raise Interruption(
            f"After {roster.federation.connect_timeout:g} s, {len(roster.online)} nodes had "
            f"connected and {len(roster.reports)} had answered, of "
            f"{_nodes_expected(roster) if roster.reports else 'at least 1'} expected. "
            "Start the others, or raise federation.connect-timeout."
        )
    before, now = (
        sorted(member.fingerprint for member in members if member.rows and not member.held_out)
        for members in (known, roster.members.values())
    )
    if known and before != now:  # by content, as a file may have been renamed
        raise FedGenError(
            "The training data has changed since the run began. Restore it, or start a new run."
        )
