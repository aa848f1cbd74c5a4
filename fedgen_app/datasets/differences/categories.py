"""Compare categories and classes with the training sites', to find other spellings or codes."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

from fedgen_app.common.formatting import join_limited
from fedgen_app.common.normalize import BOOLEANS, is_boolean_pair, value_key
from fedgen_app.config.data import PLACEHOLDER
from fedgen_app.datasets.differences.reference import Reference, Vocabulary, shares_of
from fedgen_app.datasets.differences.synonyms import resembles
from fedgen_app.datasets.questions import Answer, Findings, Question

VALUES_SHOWN, MAX_PAIRED, MAX_REPLACED = 5, 30, 12
FREQUENT, MAJORITY = 0.05, 0.5  # shares of the rows
MIN_EXPECTED = 15  # expected rows of a value, at which its absence is significant
ALPHA, RARE = 1e-3, 0.02


def compare_values(
    name: str,
    counts: dict[str, int],
    reference: Reference,
    known: Collection[str],
    unknown_rows: int | None,
    is_sequence: bool = False,  # then a row counts once for each of its values
) -> Findings:
    """Compare a column. `unknown_rows` lack a `known` value, and are None for a training site."""
    own, usual = shares_of(counts), reference.vocabulary
    rows = sum(counts.values()) - counts.get("", 0)
    trains, shares = unknown_rows is None, usual.shares or dict.fromkeys(known, 0.0)
    foreign = [each for each in sorted(own, key=lambda each: -own[each]) if each not in shares]
    lacking = [each for each in shares if each and each not in own]
    gone = {each: shares[each] for each in lacking if shares[each] * rows >= MIN_EXPECTED}
    pairs = {}
    for value in (each for each in foreign[:MAX_PAIRED] if own[each] >= FREQUENT):
        partners = list(gone) if value in known else [*lacking, *shares]
        if partner := next((each for each in partners if resembles(value, each)), None):
            pairs[value] = partner
    is_disjoint = 1 < len(foreign) == len(own) == len(lacking)
    is_other_set = usual.is_agreed and is_disjoint and rows >= MIN_EXPECTED
    if trains:
        mostly_foreign = len(foreign) > 1 and sum(map(own.__getitem__, foreign)) > 1 - FREQUENT
        is_unusual = is_other_set or (mostly_foreign and usual.is_agreed and usual.agreeing > 1)
    else:
        count = unknown_rows or 0
        p_value = max(reference.unnamed, RARE) ** count
        is_most = count >= MAJORITY * max(rows, count, 1) and p_value < ALPHA
        is_unusual = usual.is_agreed and is_most and reference.unnamed < MAJORITY / 2
    # A common value of all the other sites has gone, and a new one has come in its place.
    added = {each: own[each] for each in foreign if own[each] >= 2 * FREQUENT}
    is_stable = usual.is_agreed and usual.agreeing >= max(usual.sites - trains, 2 * trains)
    is_stable &= reference.unnamed < RARE  # or a value may only be too rare to name
    is_replaced = 0 < len(added) == len(gone) == len(lacking) < len(shares) <= MAX_REPLACED
    is_replaced &= is_stable
    if pairs or is_unusual or is_replaced:
        is_one_to_one = is_other_set or is_replaced or len(foreign) == len(lacking) == 1
        if is_one_to_one and len(pairs) < len(foreign):
            new = {v: own[v] for v in (added if is_replaced else foreign) if v not in pairs}
            pairs |= _pair_values(new, {v: shares[v] for v in lacking if v not in pairs.values()})
        where = "the other sites have" if trains else "training has"
        here, there = _listed(foreign) or "rare values", _listed(lacking or list(shares))
        problem = f"'{name}' has {here}, where {where} {there}."
        return Findings(questions=[_question(name, problem, pairs)])
    expected = reference.unnamed * max(rows, unknown_rows or 0)
    if unknown_rows and (unknown_rows > 2 * expected or reference.unnamed == 1):
        return _lacking_in_training(name, None if is_sequence else unknown_rows)
    return Findings()


def compare_hashed(
    name: str, counts: dict[str, int], reference: Reference, known: Collection[str]
) -> Findings:
    """Compare new rows with a private model, which can tell its values but cannot list them."""
    foreign = sorted(counts.keys() - {"", *known}, key=lambda each: (-counts[each], each))
    rows, unknown = sum(counts.values()) - counts.get("", 0), sum(counts[e] for e in foreign)
    # The noise hides a few rare values, which are then none of the others in training too.
    usual = reference.unnamed + FREQUENT
    if unknown <= 2 * usual * rows:
        return Findings()
    expected = usual * rows
    is_sure = usual**unknown < ALPHA and unknown > expected + 4 * expected**0.5
    if is_sure and unknown > 4 * FREQUENT * rows and reference.unnamed < MAJORITY / 2:
        problem = f"'{name}' has {_listed(foreign)}, which the model does not know."
        pairs = dict.fromkeys(foreign[:VALUES_SHOWN], PLACEHOLDER)
        return Findings(questions=[_question(name, problem, pairs)])
    return _lacking_in_training(name, unknown)


def _lacking_in_training(name: str, rows: int | None) -> Findings:
    amount = f", in {rows:,} of its rows" if rows else ""
    return Findings.warning(
        f"'{name}' has values that training lacks{amount}. They count as none of the others."
    )


def compare_classes(
    name: str, counts: Mapping[str, int], usual: Vocabulary, trains: bool
) -> Findings:
    """Ask where a site has other classes in place of the usual ones, not just fewer or more."""
    own, rows = {value_key(each): each for each in counts}, sum(counts.values())
    if usual.shares.keys() == {"0", "1"}:  # then even a site without events has a usual class
        own = {str(int(BOOLEANS[key])) if key in BOOLEANS else key: own[key] for key in own}
    foreign = [key for key in own if key not in usual.shares]
    foreign.sort(key=lambda key: -counts[own[key]])
    lacking = [key for key in usual.shares if key not in own]
    replaces = len(foreign) == len(lacking) or len(foreign) == len(own)
    expected = min((usual.shares[key] * rows for key in lacking), default=0)
    foreign_rows = sum(counts[own[key]] for key in foreign)
    is_sure = expected >= MIN_EXPECTED / 2 or foreign_rows >= FREQUENT * 4 * rows
    is_comparable = usual.is_agreed or (usual.are_rivals and len(usual.shares) > 1)
    if not (is_comparable and foreign and lacking and replaces and is_sure):
        return Findings()
    pairs = {}
    if len(own) == len(usual.shares):
        are_numbers = all(map(_is_number, [*own, *usual.shares]))
        shares = {key: counts[own[key]] / rows for key in (own if are_numbers else foreign)}
        others = usual.shares if are_numbers else {key: usual.shares[key] for key in lacking}
        pairs = _pair_values(shares, others)
    where = "the other sites have" if trains else "training has"
    here, there = _listed(sorted(counts)), _listed(sorted(usual.shares))
    problem = f"the label '{name}' has {here}, where {where} {there}."
    return Findings(questions=[_question(name, problem, {own[key]: pairs[key] for key in pairs})])


def class_keys(classes: Collection[str]) -> dict[str, str]:
    """Map one form of each class to its spelling. A yes and a no become 1 and 0."""
    keys = {value_key(each): each for each in classes}
    return {str(int(BOOLEANS[key])): keys[key] for key in keys} if is_boolean_pair(keys) else keys


def _pair_values(own: dict[str, float], usual: dict[str, float]) -> dict[str, str]:
    """Pair numbers in their order, and words by resemblance or by clearly different shares."""
    if all(map(_is_number, [*own, *usual])):
        return dict(zip(sorted(own, key=float), sorted(usual, key=float), strict=False))
    pairs = {one: other for one in own for other in usual if resembles(one, other)}
    ones = sorted(own.keys() - {*pairs}, key=own.__getitem__)
    others = sorted(usual.keys() - {*pairs.values()}, key=usual.__getitem__)
    if not all(usual[more] > 1.5 * usual[less] for less, more in pairwise(others)):
        others = [PLACEHOLDER] * len(ones)
    return pairs | dict(zip(ones, others, strict=False))


def _question(name: str, problem: str, pairs: dict[str, str]) -> Question:
    value = pairs or {"OLD": PLACEHOLDER}
    is_unpaired = PLACEHOLDER in value.values()
    todo = f", put the usual value for {PLACEHOLDER}" if is_unpaired else " (check each pair)"
    condition = f"If they mean the same{todo}"
    answer = Answer(condition=condition, setting="recode", column=name, value=value, by_site=True)
    return Question(problem=problem, answers=[answer], column=name, may_be_real=True)


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d+(\.\d+)?", text))


def _listed(values: Sequence[str]) -> str:
    return join_limited([repr(each[:40]) for each in values], VALUES_SHOWN)
