"""Each site's score, and which are served worst."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

from markupsafe import Markup

from fedgen_app.common.formatting import pluralize
from fedgen_app.report.markup import (
    Content,
    answer,
    aside,
    badge,
    bullets,
    figure,
    folded,
    listed,
    named,
    paragraph,
    percent,
    table,
)
from fedgen_app.report.rows import Estimate, by_site, scale_for
from fedgen_app.report.stored import Record, StoredRun

QUESTION = "Which sites are served worst?"
WORST_SHOWN = 3
FEWEST_BY_CLASS, FLATTERED = 50, 0.1  # rows, and accuracy above the balanced one
CHANCE = 0.05  # outside an error bar, and of calling any site clearly worse when none is


@dataclass(frozen=True)
class Site:
    name: str
    unseen: bool
    rows: int  # or 0, if they were not stored
    accuracy: float

    @property
    def label(self) -> Content:
        return named(self.name), badge("unseen", "unseen") if self.unseen else None

    def interval(self, chance: float = CHANCE) -> tuple[float, float]:
        """Wilson's, which holds for a few rows too."""
        if not self.rows:
            return self.accuracy, self.accuracy
        # Importing scipy.stats for this would add most of a second to every run.
        pull, share = NormalDist().inv_cdf(chance / 2) ** 2 / self.rows, self.accuracy
        margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
        low, high = ((share + pull / 2 + each) / (1 + pull) for each in (-margin, margin))
        return min(low, share), max(high, share)  # rounding could leave a score of 100% outside


def sites_of(run: StoredRun) -> list[Site]:
    """The worst first. Without a shared model, each has its own model's score."""
    sites = [
        Site(name, each["unseen"], each["test_rows"], each["test_accuracy"])
        for name, each in run.summary["clients"].items()
    ] or [
        Site(name, False, 0, each["own"])
        for name, each in run.personal.get("clients", {}).items()
        if each["own"] is not None
    ]
    return sorted(sites, key=lambda each: (each.accuracy, -each.rows))


def pooled(sites: Sequence[Site]) -> float | None:
    weights = [each.rows or 1 for each in sites]
    return fmean([each.accuracy for each in sites], weights) if sites else None


def clearly_worse(sites: Sequence[Site]) -> list[Site]:
    """Of a thousand small sites some score badly by luck, so each gets a share of the chance."""
    overall = pooled(sites) or 0
    return [each for each in sites if each.rows and each.interval(CHANCE / len(sites))[1] < overall]


def sites_answer(run: StoredRun) -> Markup:
    sites, untested = sites_of(run), list(run.summary["untested"])
    own_models = run.personal.get("clients", {}) if run.summary["weights_sha256"] else {}

    def line(site: Site) -> Content:
        rows = f" of {pluralize(site.rows, run.noun)}" if site.rows else ""
        own = own_models.get(site.name, {}).get("own")
        personal = f", or {percent(own)} with its personal model" if own is not None else ""
        return site.label, f": {percent(site.accuracy)}{rows}{personal}"

    if worse := [each.name for each in clearly_worse(sites)]:
        verdict: Content = ["Significantly lower than that: ", listed(worse), "."]
    else:
        verdict = "No site is significantly lower." * all(each.rows for each in sites)
    overall = f"Together the {len(sites):,} sites get {percent(pooled(sites))}. "
    return answer(
        QUESTION,
        bullets([line(each) for each in sites[:WORST_SHOWN]]),
        paragraph(overall, verdict)
        if len(sites) > 1
        else aside("There is no other to compare with."),
        _worst_by_class(run, sites),
        paragraph(
            "These are the training sites, each with its own model. At the unseen sites those ",
            f"models get {percent(run.summary['test_accuracy'])}.",
        )
        if run.has_unseen and sites and not run.summary["weights_sha256"]
        else None,
        untested and paragraph("Could not be tested: ", listed(untested), "."),
    )


def _worst_by_class(run: StoredRun, sites: Sequence[Site]) -> Content:
    """A site may score well only because its rare class is rare."""
    clients = run.summary["clients"]
    scores = {
        site: score
        for site in sites
        if site.rows >= FEWEST_BY_CLASS and (score := _balanced(clients[site.name])) is not None
    }
    if not scores:
        return None
    worst = min(scores, key=scores.__getitem__)
    if worst == sites[0] or worst.accuracy - scores[worst] < FLATTERED:
        return None
    said = "With every class counted alike, the worst is ", named(worst.name)
    return paragraph(said, f", at {percent(scores[worst])}.")


def _balanced(client: Record) -> float | None:
    """Return a client's balanced accuracy. Like its AUC, that needs rows of two classes."""
    return None if client.get("test_auc") is None else client["test_balanced_accuracy"]


def sites_section(run: StoredRun) -> Content:
    if not (sites := sites_of(run)):
        return None
    estimates = [
        Estimate(named(each.name), each.accuracy, *each.interval(), "unseen" * each.unseen)
        for each in sites
    ]
    kinds = {"unseen": "Unseen site", "": f"Training site, on {run.noun}s that it kept aside"}
    model = "the shared model" if run.summary["weights_sha256"] else "its own model"
    bars = (
        f"Bars are 95% intervals. They take {run.noun}s as independent, and are too short where "
        "those overlap or repeat."
    )
    balanced = {name: _balanced(each) for name, each in run.summary["clients"].items()}
    return [
        figure(
            f"Each site's accuracy with {model}",
            by_site(
                estimates,
                scale_for(estimates, "Accuracy"),
                ("All sites", pooled(sites) or 0),
                kinds,
            ),
            aside(bars) if sites[0].rows else None,
        ),
        folded(
            "Every site's figures",
            table(
                ["Site", f"{run.noun.title()}s", "Accuracy", "With classes counted alike"],
                (
                    [
                        s.label,
                        f"{s.rows:,}" if s.rows else "-",
                        percent(s.accuracy),
                        percent(balanced.get(s.name)),
                    ]
                    for s in sites
                ),
            ),
        ),
    ]
