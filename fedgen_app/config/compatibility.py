"""Find the settings that secure aggregation or differential privacy rules out."""

from fedgen_app.config.settings import Settings
from fedgen_app.config.strategies import STRATEGIES

PRIVATE_STRATEGIES, PRIVATE_MODELS = ("fedgen", "fedavg"), ("auto", "wide-deep", "linear")


def reads_single_updates(settings: Settings) -> str | None:
    """Return what needs each site's own update, with the way to do without, or None."""
    name, aggregation = settings.global_strategy, settings.aggregation
    if not name:
        return None
    known = STRATEGIES.get(name)
    reasons = {
        f"the strategy {name} may read": not known,
        f"the strategy {name} reads": known and (known.robust or known.weighs_updates),
        "erm pools the rows, which are more than": name == "erm",
        f"aggregation.method {aggregation.method} reads": aggregation.method != "mean",
        "aggregation.clip-norm reads": aggregation.clip_norm,
        "track.dissimilarity reads": settings.track.dissimilarity,
        "lgfl.election=least-similar reads": (
            settings.strategy == "lgfl" and settings.lgfl.election != "random"
        ),
    }
    return next((f"{why} each site's own update" for why in reasons if reasons[why]), None)


def privacy_conflict(settings: Settings) -> str | None:
    """Return why the run's privacy settings cannot hold with its other ones, or None."""
    privacy, data = settings.privacy, settings.data
    if privacy.secure_aggregation and (why := reads_single_updates(settings)):
        return f"privacy.secure-aggregation shows the server only sums, and {why}. Change one."
    if not privacy.epsilon:
        return None
    conflicts = {
        "is for tables in your own files, in which each row is one example": (
            data.dataset or data.noun != "row"
        ),
        f"works with the strategies fedgen and fedavg, not {settings.strategy}": (
            settings.strategy not in PRIVATE_STRATEGIES
        ),
        f"trains the additive part of wide-deep, or linear, and not {settings.model.name}": (
            settings.model.name not in PRIVATE_MODELS
        ),
        f"shows the server only noisy sums, and {reads_single_updates(settings)}": (
            reads_single_updates(settings)
        ),
        "cannot learn masks, as fedgen.guard=false asks": (
            settings.strategy == "fedgen" and not settings.fedgen.guard
        ),
        "gives every row the same bound, which data.weight would undo": data.weight,
        "needs each row to be read on its own, which data.fill-down prevents": any(
            each.fill_down for each in (data, *data.sites.values())
        ),
        "is for real sites and labels, without data.partition, inject or label-noise": (
            data.partition.clients or data.inject or data.label_noise
        ),
        "cannot start from an earlier model, which has no such guarantee": settings.from_,
        "has no budget for data.subgroups": data.subgroups,
        "has no budget for track.test": settings.track.test,
    }
    return next(
        (f"privacy.epsilon {why}. Change one." for why in conflicts if conflicts[why]), None
    )
