"""Word a site's send log and its list of peers for its owner."""

from collections import defaultdict
from collections.abc import Iterator

from fedgen_app.common.formatting import pluralize
from fedgen_app.deploy.site_folder import SiteFolder
from fedgen_app.node import send_log
from fedgen_app.node.send_log import Entry


def log_lines(site: SiteFolder, show_all: bool) -> Iterator[str]:
    """List the replies by run, and unless `show_all` is set, like ones together."""
    runs: dict[str, list[Entry]] = defaultdict(list)
    for entry in send_log.read(site.state):
        runs[entry.run].append(entry)
    if not runs:
        yield f"{site.config.client} has sent nothing."
    for run, entries in runs.items():
        title = f"Run {run}" if run else "Runs whose code was not approved"
        yield f"{title}, {entries[0].time} to {entries[-1].time}: {_total(entries)}"
        groups: dict[object, list[Entry]] = defaultdict(list)
        for at, each in enumerate(entries):
            groups[at if show_all else (each.query, each.contents, each.protection)].append(each)
        for group in groups.values():
            first, rounds = group[0], [each.round for each in group if each.round is not None]
            span = " to ".join(map(str, sorted({min(rounds), max(rounds)}))) if rounds else ""
            yield f"  {first.time}  {first.query}{span and f', round {span}'}: {_total(group)}"
            yield f"      Holds: {first.contents}"
            yield f"      How:   {first.protection}"
        yield ""
    yield from budget_lines(site)


def budget_lines(site: SiteFolder) -> Iterator[str]:
    budget = site.budget
    if budget.epsilon or budget.spent:
        limit = f" of {budget.epsilon:g}" if budget.epsilon else ", with no limit set,"
        spent = f"{budget.spent:.3f}{limit} at delta {budget.delta:g}"
        yield f"Runs with privacy.epsilon have spent {spent}."


def peer_lines(site: SiteFolder) -> Iterator[str]:
    keyring = site.keyring
    yield f"This site: {keyring.site}={keyring.identity.public}"
    names = sorted({*keyring.seen, *keyring.accepted} - {keyring.site})
    for name in names:
        status = "trusted since the first run" if keyring.is_trusted(name) else "NOT accepted"
        status = "accepted" if name in keyring.accepted else status
        yield f"  {name}={keyring.identity_of(name)}  {status}"
    for name in keyring.awaited:
        yield f"  {name}: named in the first run, so its first key is trusted until you accept any"
    yield from () if names else ["It has met no other site yet."]
    yield "Compare each key with that site's own, by a way that does not pass through the server."
    yield "Then: ./site.sh peers --accept NAME=KEY"


def _total(entries: list[Entry]) -> str:
    replies = f"{len(entries):,} {'reply' if len(entries) == 1 else 'replies'}"
    return f"{replies}, {pluralize(sum(each.bytes for each in entries), 'byte')}"
