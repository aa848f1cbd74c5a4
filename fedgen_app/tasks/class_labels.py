"""Turn the spellings of a label into classes, without naming a rare one outside its site."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np

from fedgen_app.common import limits
from fedgen_app.common.arrays import Array, factorize
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.normalize import (
    BOOLEANS,
    as_number,
    is_boolean_pair,
    setting_for,
    value_key,
)
from fedgen_app.config.data import DataSettings

MANY_CLASSES = 20
OVER_LIMIT = f"over the limit of {limits.CLASSES:,} classes"
Key = Callable[[str], str]  # gives one form for all the spellings of a class


def check_discrete(counts: Counter[str], source: str, data: DataSettings) -> None:
    """Refuse a label that looks like an identifier."""
    if len(counts) > limits.CLASSES:
        _refuse_many(counts, source, data, OVER_LIMIT)
    is_declared = data.classes or setting_for(data.label, data.types, None) in ("category", "text")
    is_thin = len(counts) > MANY_CLASSES and counts.total() < 1.5 * len(counts)
    if is_thin and not (is_declared or data.derive):
        _refuse_many(counts, source, data, "too few rows each to be classes")


def shareable_classes(
    labels: Array, data: DataSettings, keep_zeros: bool, cases: Array | None = None
) -> dict[str, int]:
    """Count the rows of each class that is common enough to be named outside the site."""
    key = partial(value_key, match_case=data.match_case, keep_zeros=keep_zeros)
    listed, rows = set(map(key, data.classes)), _merge_spellings(Counter(labels.tolist()), key)
    subjects = Counter({key(name): count for name, count in rows.items()})
    if cases is not None:  # a trace counts once, however many of its prefixes have the class
        pairs = set(zip(map(key, labels.tolist()), cases.tolist(), strict=True))
        subjects = Counter(name for name, _ in pairs)
    return {
        name: count
        for name, count in rows.items()
        if subjects[key(name)] >= data.min_count
        or value_key(name) in BOOLEANS
        or key(name) in listed
    }


def agree_classes(
    sites: Sequence[Mapping[str, int]], data: DataSettings, keep_zeros: bool
) -> dict[str, int]:
    """Count all sites' training rows by class, in the order of the model's outputs."""
    counts: Counter[str] = Counter()
    for site in sites:
        counts.update(site)
    key = partial(value_key, match_case=data.match_case, keep_zeros=keep_zeros)
    if data.classes:
        indices = class_indices(np.array(list(counts), dtype=object), data.classes, key)
        totals = np.bincount(indices + 1, list(counts.values()), len(data.classes) + 1)[1:]
        classes = dict(zip(data.classes, map(int, totals), strict=True))
    else:
        classes = _merge_spellings(counts, key, _is_boolean(counts, key))
        if len(classes) > limits.CLASSES:
            _refuse_many(classes, "The sites", data, OVER_LIMIT)
    if sum(count > 0 for count in classes.values()) < 2:
        found = next((f"only '{name}'" for name in classes if classes[name]), "no class")
        raise FedGenError(
            f"The training sites name {found} for '{data.label}', and a model needs two. A class "
            f"with under {data.min_count} training rows at each site stays there unless "
            "data.classes lists it. Check data.label, or list the classes."
        )
    return classes


def class_indices(labels: Array, classes: Sequence[str], key: Key = value_key) -> Array:
    """Return each label's class index, or -1. A yes or a no may have any spelling."""
    is_boolean = len(classes) == 2 and _is_boolean(classes, key)
    indices = {_key(name, key, is_boolean): index for index, name in enumerate(classes)}
    spellings, codes = factorize(labels)
    found = [indices.get(_key(text, key, is_boolean), -1) for text in spellings]
    return np.array(found, dtype=np.int64)[codes]


def _is_boolean(classes: Collection[str], key: Key) -> bool:
    return is_boolean_pair(classes) and all(key(each).casefold() in BOOLEANS for each in classes)


def _key(text: str, key: Key, is_boolean: bool) -> str | bool:
    form = key(text)
    return BOOLEANS.get(form.casefold(), form) if is_boolean else form


def _merge_spellings(counts: Counter[str], key: Key, is_boolean: bool = False) -> dict[str, int]:
    """Count each class under its commonest spelling. Numbers sort by value, and no before yes."""
    spellings: dict[str | bool, Counter[str]] = defaultdict(Counter)
    for text in sorted(counts):
        spellings[_key(text, key, is_boolean)][text] = counts[text]
    numeric = all(as_number(str(form)) is not None for form in spellings)
    order = sorted(spellings, key=lambda form: (as_number(str(form)) or 0 if numeric else 0, form))
    return {spellings[form].most_common(1)[0][0]: spellings[form].total() for form in order}


def _refuse_many(counts: Mapping[str, int], source: str, data: DataSettings, why: str) -> None:
    raise FedGenError(
        f"{source}: the label '{data.label}' has {len(counts):,} different values, {why}. If it is "
        f"a quantity, set data.task: regression. If they are classes, set data.types: "
        f"{{{data.label}: category}}."
    )
