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
    is_padded,
    setting_for,
    value_key,
)
from fedgen_app.config.data import DataSettings

MANY_CLASSES, MAX_NUMBERED_CLASSES = 20, 200
OVER_LIMIT = f"over the limit of {limits.CLASSES:,} classes"
Key = Callable[[str], str]  # gives one form for all the spellings of a class


def check_discrete(counts: Counter[str], source: str, data: DataSettings) -> None:
    """Refuse a quantity or an identifier at its site, before any of its values could leave."""
    declared = setting_for(data.label, data.types, None)
    numbers = [as_number(text) for text in counts]
    if declared in ("number", "log") and len(set(numbers)) > 2:
        _refuse_many(counts, source, data, "and data.types makes it a quantity")
    if len(counts) > limits.CLASSES:
        _refuse_many(counts, source, data, OVER_LIMIT)
    if _is_declared(data):
        return
    repeats = counts.total() / max(len(counts), 1)
    fractional = None not in numbers and any(number and number % 1 for number in numbers)
    if fractional and (len(counts) > MANY_CLASSES / 2 or repeats < 2):
        _refuse_many(counts, source, data, "so it is continuous")
    if len(counts) > MANY_CLASSES and repeats < (1.5 if None in numbers else 3):
        _refuse_many(counts, source, data, "too few rows each to be classes")
    _check_not_a_quantity(counts, source, data)


def shareable_classes(labels: Array, data: DataSettings, keep_zeros: bool) -> dict[str, int]:
    """Count the rows of each class that is common enough to be named outside the site."""
    key = partial(value_key, match_case=data.match_case, keep_zeros=keep_zeros)
    listed = set(map(key, data.classes))
    return {
        name: count
        for name, count in _merge_spellings(Counter(labels.tolist()), key).items()
        if count >= data.min_count
        or count >= max(2, len(labels) / 10)  # a tiny site could otherwise name no class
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


def _check_not_a_quantity(counts: Mapping[str, int], source: str, data: DataSettings) -> None:
    """Refuse many numbers unless they are zero-padded, or numbered and equally common."""
    numbers = {number for name in counts if (number := as_number(name)) is not None}
    is_numeric = len(numbers) >= 0.9 * len(counts) and not any(map(is_padded, counts))
    if len(numbers) <= MANY_CLASSES or not is_numeric:
        return
    is_consecutive = min(numbers) in (0, 1) and max(numbers) < 1.1 * len(numbers)
    is_balanced = max(counts.values()) <= 1.1 * min(counts.values()) + 1
    if not (is_consecutive and is_balanced and len(numbers) <= MAX_NUMBERED_CLASSES):
        _refuse_many(counts, source, data, "which look like a quantity")


def _is_declared(data: DataSettings) -> bool:
    return bool(data.classes) or setting_for(data.label, data.types, None) in ("category", "text")


def _refuse_many(counts: Mapping[str, int], source: str, data: DataSettings, why: str) -> None:
    raise FedGenError(
        f"{source}: the label '{data.label}' has {len(counts):,} different values, {why}. fedgen "
        f'predicts classes, not continuous values. Give a threshold, as in "label: {data.label} > '
        f'10", or another column. If they are classes, set data.types: {{{data.label}: category}}.'
    )
