"""Find each example's subgroups, and keep those whose sums may leave the site.

A size of `min-cell` is not enough, since sums can be subtracted: from the total, or `age >= 66`
from `age >= 65`. If any combination of the subgroups covered only a few people, their leverages in
a regression on the subgroups would add up to 1 or more. So no `min-cell - 1` people's may.
"""

from collections.abc import Mapping
from functools import partial
from itertools import product

import numpy as np

from fedgen_app.common.arrays import Array, Indices, factorize
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.seeds import derive_seed
from fedgen_app.config.data import MAX_SUBGROUP_VALUES
from fedgen_app.datasets.rows.conditions import apply_condition
from fedgen_app.datasets.rows.labels import LabelRule
from fedgen_app.datasets.rows.records import Records
from fedgen_app.datasets.rows.site_file import SiteFile

SETTING = "data.subgroups"
ANSWERS = np.array(["no", "yes", ""], dtype=object)
HIDDEN = -1
ROUNDING = 1e-9

Subgroups = dict[str, dict[str, Indices]]  # the rows, by the setting's entry and then by value


def read_subgroup(records: Records, entry: str) -> Array | None:
    """Return each row's value, with "" for a missing one, or None if no file has the column."""
    if not any(file.has(LabelRule.parse(entry, file.sheet.names).column) for file in records.files):
        return None
    values: Array = records.gather(
        lambda file: file.cached((SETTING, entry), partial(_read, file, entry))
    )
    if len({*values.tolist()} - {""}) > MAX_SUBGROUP_VALUES:
        raise FedGenError(
            f"{SETTING}: '{entry}' has over {MAX_SUBGROUP_VALUES} values. Compare it instead, as "
            f"in '{entry} >= 65' or '{entry} in [A, B]'."
        )
    return values


def shareable_subgroups(values: Mapping[str, Array], people: Array, min_cell: int) -> Subgroups:
    """Return the subgroups that may leave. An entry that clashes with earlier ones stays out."""
    people = np.unique_inverse(people)[1]
    shown: Subgroups = {}
    indicators = [np.ones(len(people), dtype=bool)]
    for entry, own in values.items():
        names, codes = factorize(own)
        # Where the rows outside the large subgroups are few, some others are hidden with them.
        for least, extra in product((min_cell, 2 * min_cell), (0, min_cell, 2 * min_cell)):
            kept = _with_hidden(codes, people, least, extra, derive_seed(0, entry))
            flags = {names[code]: kept == code for code in np.unique(kept[kept != HIDDEN])}
            if flags and _is_safe([*indicators, *flags.values()], people, min_cell):
                shown[entry] = {name: np.flatnonzero(flags[name]) for name in sorted(flags)}
                indicators += flags.values()
                break
    return shown


def _read(file: SiteFile, entry: str) -> Array:
    rule = LabelRule.parse(entry, file.sheet.names)
    if not file.has(rule.column):
        return np.full(len(file.sheet), "", dtype=object)
    if not rule.operator:
        return np.asarray(file.read(rule.column, "category"))
    holds, missing = apply_condition(file, entry, SETTING)
    return ANSWERS[np.where(missing, 2, holds)]


def _with_hidden(codes: Indices, people: Array, least: int, extra: int, seed: int) -> Indices:
    """Hide the subgroups of under `least` people, and `extra` people of the largest."""
    sizes = np.bincount(np.unique(codes * len(codes) + people) // len(codes))
    in_largest = codes == sizes.argmax()
    drawn = np.random.default_rng(seed).permutation(np.unique(people[in_largest]))[:extra]
    return np.where((sizes < least)[codes] | (in_largest & np.isin(people, drawn)), HIDDEN, codes)


def _is_safe(indicators: list[Array], people: Array, min_cell: int) -> bool:
    design = np.column_stack(indicators).astype(np.float64)
    inverse = np.linalg.pinv(design.T @ design, rcond=ROUNDING, hermitian=True)
    leverages = np.bincount(people, np.einsum("ij,ij->i", design @ inverse, design))
    return bool(np.sort(leverages)[::-1][: min_cell - 1].sum() < 1 - ROUNDING)
