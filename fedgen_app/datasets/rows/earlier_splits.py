"""Carry an earlier run's splits over, so that a row that it learnt from is never a test row."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.arrays import Indices
from fedgen_app.datasets.fingerprint import fingerprint, stat_files
from fedgen_app.datasets.linking.links import Links
from fedgen_app.datasets.plan import EarlierSite, Plan
from fedgen_app.datasets.rows.examples import Examples
from fedgen_app.datasets.rows.row_keys import MIN_DISTINCT, Recipe, RowKeys, distinct
from fedgen_app.datasets.rows.split_record import NEW, SplitRecord
from fedgen_app.datasets.rows.splits import without_overlap
from fedgen_app.datasets.rows.timeline import Timeline
from fedgen_app.datasets.table import SPLITS

TRAIN, TEST = SPLITS.index("train"), SPLITS.index("test")
BEYOND_CHANCE, NEARLY_ALL = 3, 0.8  # a factor on the share of rows that match, and a share
UNRECOGNISED = (
    "the {0}s that the earlier model trained on cannot be told from new ones, as the record of "
    "them is gone, or their columns have changed. So none of its {0}s is a test {0}."
)
HARDLY_ANY = 0.1
ALL_NEW = "few or none of its {0}s are known from the earlier run. The others count as new."


@dataclass(frozen=True)
class EarlierSplits:
    """These are the records of the plan's earlier sites that this machine has."""

    plan: Plan
    has_all_sites: bool  # as a simulation's machine does, and a real node does not

    def of_examples(
        self, site: str, timeline: Timeline, examples: Examples, links: Links, splits: Indices
    ) -> tuple[Indices, list[str]]:
        """Return the splits of rows or traces in place of the given ones, and any notice."""
        data = timeline.data
        is_in_order = links.order is not None or bool(data.time and not data.group)
        units = None if is_in_order and not links.shared.any() else links.units
        found, notices = self._carry_over(site, timeline, splits, examples.first_rows, units)
        return without_overlap(np.minimum(found, splits) if is_in_order else found, links), notices

    def of_readings(
        self, site: str, timeline: Timeline, splits: Indices
    ) -> tuple[Indices, list[str]]:
        """Return the splits of a recording's rows in place of the given ones, and any notice."""
        units = timeline.groups[1] if timeline.data.group else timeline.sequence_ids
        are_whole = len(np.unique(units * NEW + splits)) == len(np.unique(units))
        rows = np.arange(len(splits))
        return self._carry_over(site, timeline, splits, rows, units if are_whole else None)

    def _carry_over(
        self, site: str, timeline: Timeline, splits: Indices, rows: Indices, units: Indices | None
    ) -> tuple[Indices, list[str]]:
        """Return the splits of these rows, and any notice. Those of a unit stay together.

        Without `units` the split follows time, so a row may move on from testing to training.
        """
        noun, known = timeline.data.noun, (self.plan.earlier or {}).get(site)
        if not self._recognises(site, timeline):
            if known and self._is_unchanged(known, timeline):
                return splits, []
            return np.where(splits == TEST, TRAIN, splits), [UNRECOGNISED.format(noun)]
        before = self._found_anywhere(timeline, with_label=False)
        for record in filter(None, [self._of_gone_sites, self._records.get(site)]):
            keys = self._keys(timeline, record.recipes)
            # The surer key decides, since rows with equal features may have been split apart.
            for kinds in (
                (each for own in keys for each in own.identifiers),
                (each for own in keys for each in own.contents.values()),
                (own.numbered for own in keys if own.numbered is not None),
            ):
                found = record.find(kinds, len(before))
                is_surer = (found < NEW) & (record is not self._of_gone_sites)
                before = np.where(is_surer, found, np.minimum(found, before))
        before = before[rows]
        notices = [ALL_NEW.format(noun)] if known and np.mean(before < NEW) < HARDLY_ANY else []
        if units is None:
            return np.minimum(splits, before), notices
        by_unit = np.full(units.max() + 1, NEW)
        np.minimum.at(by_unit, units, before)
        return np.where((by_unit[units] == NEW) | (splits < 0), splits, by_unit[units]), notices

    def were_seen(self, timeline: Timeline, examples: Examples) -> NDArray[np.bool_]:
        """Flag an unseen site's examples that have a row from which the earlier model learnt."""
        is_seen = self._found_anywhere(timeline, with_label=True) < TEST
        counts = np.append(0, is_seen[examples.order].cumsum())
        return np.asarray(counts[examples.starts + examples.lengths] > counts[examples.starts])

    def record(self, site: str, timeline: Timeline, splits: Indices) -> str:
        """Store each row's split with those of the site's earlier rows, and return their name."""
        recipe, keys = RowKeys.to_record(timeline, self.plan)
        parts, known = [SplitRecord.of(recipe, keys, splits)], (self.plan.earlier or {}).get(site)
        if site in self._records:
            parts.append(self._records[site])
        elif known and not self._is_unchanged(known, timeline):
            return ""  # a record without the earlier rows would pass them off as new
        return SplitRecord.joined(parts).write()

    def _found_anywhere(self, timeline: Timeline, with_label: bool) -> Indices:
        """Return each row's split at any site, unless as many rows would be equal by chance."""
        record, rows = self._all, len(timeline.records)
        found = np.full(rows, NEW)
        for keys in self._keys(timeline, record.recipes):
            for contents in (e for e in keys.contents.values() if distinct(e) >= MIN_DISTINCT):
                splits = record.find([contents], rows)
                if with_label and keys.numbered is not None:
                    splits[record.find([keys.numbered], rows) == NEW] = NEW
                # Rows of different sites coincide about as often as those of one site do.
                by_chance = (1 - distinct(contents)) * len(record.keys) / rows
                if np.mean(splits < NEW) > min(BEYOND_CHANCE * by_chance, NEARLY_ALL):
                    found = np.minimum(found, splits)
        return found

    def _recognises(self, site: str, timeline: Timeline) -> bool:
        """Tell whether the site can find the rows of every earlier site that it may stand for."""
        earlier = self.plan.earlier or {}
        if site in earlier:
            record = self._records.get(site)
        else:
            gone = {name for name, each in earlier.items() if each.is_gone}
            is_whole = not self.has_all_sites or gone <= self._records.keys()
            record = self._of_gone_sites if is_whole else None
        return record is not None and all(e.kinds for e in self._keys(timeline, record.recipes))

    def _keys(self, timeline: Timeline, recipes: list[Recipe]) -> list[RowKeys]:
        return [RowKeys.of(timeline, self.plan, each) for each in recipes]

    @staticmethod
    def _is_unchanged(known: EarlierSite, timeline: Timeline) -> bool:
        sources = [file.sheet.source for file in timeline.records.files]
        return known.fingerprint == fingerprint(stat_files(sources))

    @cached_property
    def _records(self) -> dict[str, SplitRecord]:
        sites = (self.plan.earlier or {}).items()
        found = {name: SplitRecord.read(each.record) for name, each in sites if each.record}
        return {name: record for name, record in found.items() if record}

    @cached_property
    def _all(self) -> SplitRecord:
        """Join the records, since a row may have moved to another site's file."""
        return SplitRecord.joined(self._records.values())

    @cached_property
    def _of_gone_sites(self) -> SplitRecord:
        sites = self.plan.earlier or {}
        return SplitRecord.joined(e for name, e in self._records.items() if sites[name].is_gone)
