"""A comparison's report draws on the table's rows, their ranking, and the runs behind each."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from fedgen_app.comparison.plan import HELD_OUT, ORACLE, Trial, swept_values
from fedgen_app.comparison.table import Row, make_rows
from fedgen_app.report.sites import Site, ranked_sites
from fedgen_app.report.stored import StoredRun


@dataclass(frozen=True)
class Results:
    planned: list[tuple[Trial, StoredRun]]

    @cached_property
    def finished(self) -> list[tuple[Trial, StoredRun]]:
        return [(trial, run) for trial, run in self.planned if run.folder.summary.exists()]

    @cached_property
    def rows(self) -> list[Row]:
        done = {run.folder.path: run.summary for _, run in self.finished}
        return make_rows([(trial, done.get(run.folder.path)) for trial, run in self.planned])

    @cached_property
    def scored(self) -> list[Row]:
        """Return the rows that have a score, except those of a single held-out site."""
        return [
            row for row in self.rows if row.scores and (row.is_mean or HELD_OUT not in row.case)
        ]

    @cached_property
    def rankings(self) -> list[list[Row]]:
        """Rank the strategies at each swept value, or a single strategy's values, best first.

        The oracle is only a reference, since nobody can run it on real shortcuts.
        """
        rows = [row for row in self.scored if row.strategy != ORACLE] or self.scored
        is_single = len({row.strategy for row in rows}) == 1
        groups = defaultdict(list)
        for row in rows:
            groups[() if is_single else tuple(row.case.values())].append(row)
        return [sorted(group, key=lambda row: -row.merit) for group in groups.values()]

    @cached_property
    def leader(self) -> Row | None:
        """Return the best row, which the report shows in detail. It selects no model."""
        return max((rows[0] for rows in self.rankings), key=lambda row: row.merit, default=None)

    @cached_property
    def best_case(self) -> list[Row]:
        """Return every strategy's row at the leader's swept values, with the leader first."""
        rows = [row for row in self.scored if self.leader and row.case == self.leader.case]
        return sorted(rows, key=lambda row: row is not self.leader)

    def runs_of(self, row: Row) -> list[tuple[Trial, StoredRun]]:
        key = row.strategy, swept_values(row.case)
        return [(t, run) for t, run in self.finished if (t.strategy, swept_values(t.case)) == key]

    def sites_of(self, row: Row) -> list[tuple[Site, list[float]]]:
        """Return each site with its mean score, and its score in every run, worst first.

        Under leave-one-site-out, a site counts only in the runs that hold it out.
        """
        by_site: dict[tuple[str, bool], list[float]] = defaultdict(list)
        for trial, run in self.runs_of(row):
            for site in ranked_sites(run):
                if site.unseen or HELD_OUT not in trial.case:
                    by_site[site.name, site.unseen].append(site.score)
        sites = [(Site(*key, 0, fmean(scores)), scores) for key, scores in by_site.items()]
        return sorted(sites, key=lambda each: row.metric.merit(each[0].score))
