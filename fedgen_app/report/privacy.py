"""These parts of a report say what left the sites, and how it was protected."""

from collections.abc import Iterator

from fedgen_app.common.formatting import pluralize
from fedgen_app.config.compatibility import reads_single_updates
from fedgen_app.report import html
from fedgen_app.report.html import Content
from fedgen_app.report.stored import Record, StoredRun

QUESTION, HEADING = "What left the sites?", "What left the sites"
OWN = "Each site's own"
SIMULATION = "This was a simulation on one machine."


def privacy_answer(run: StoredRun) -> Content:
    privacy, settings = _privacy(run), run.settings
    if run.is_private:
        guarantee = f" at δ = {privacy['delta']:g}, for each {privacy['unit']}."
        lead = html.lead(f"ε = {privacy['epsilon']:.2f}", guarantee)
        text = (
            "Only column names and noisy sums left. That differential privacy covers the model and "
            "this report, so every count and score here has noise in it."
        )
    elif settings.strategy == "erm":
        lead, text = html.lead("All rows"), "This baseline pools the training sites' rows."
    else:
        lead = html.lead("No rows", ", only figures made from them.")
        scores = "test scores and " if run.summary["clients"] else ""
        updates = f"model updates{', ' if scores else ' and '}"
        text = f"The server read each site's {updates}{scores}column statistics."
        if not run.has_global_model:
            text = "The server read each site's column statistics. There were no updates to share."
        elif privacy["secure_aggregation"]:
            text = (
                f"Model updates left only as sums over {_fewest(privacy)} or more, by secure "
                f"aggregation. The server read each site's {scores}rounded statistics."
            )
    notes = [
        None if run.is_private else "There was no differential privacy. ",
        SIMULATION if privacy["real_nodes"] is False else None,
    ]
    return html.answer(QUESTION, lead, html.p(text), html.aside(notes), more=HEADING)


def privacy_action(run: StoredRun) -> Content:
    privacy = _privacy(run)
    is_exposed = run.has_real_nodes and not (privacy["secure_aggregation"] or run.is_private)
    has_sum = sum(not each["unseen"] for each in run.sites.values()) > 1
    if not (is_exposed and has_sum and run.has_global_model) or reads_single_updates(run.settings):
        return None
    return html.action(
        "The server read each site's update",
        "An update can reveal rows.",
        {"To show it only sums:": "privacy.secure-aggregation: true"},
    )


def privacy_section(run: StoredRun) -> Iterator[Content]:
    privacy = _privacy(run)
    if privacy["real_nodes"] is False:
        default = " Real nodes use secure aggregation by default."
        yield html.p(
            f"{SIMULATION} The table lists what its sites sent.",
            None if privacy["secure_aggregation"] else default,
        )
    rows = _noisy_releases(run) if run.is_private else _releases(run, privacy)
    yield html.table(["What left", "The server read"], rows)
    if run.is_private:
        yield html.p("Left out of the run, since they cannot be had within the budget:")
        yield html.bullets([each[0].upper() + each[1:] for each in privacy["left_out"]], 10)
    else:
        yield html.p(
            f"A site named only the values that {least} or more of its rows or people have. "
            if (least := run.settings.data.min_count) > 1
            else None,
            "A model and its sums can still reveal rows. The only formal guarantee is ",
            ("differential privacy, as with ", html.code("privacy.epsilon: 3"), "."),
        )
    kept = privacy["kept_back"].items()
    yield html.bullets([(html.name(n), f" has turned off {', '.join(keys)}.") for n, keys in kept])
    if names := list(privacy["sitting_out"]):
        yield html.p("Too small to take part without showing their rows: ", html.names(names), ".")
    if privacy["real_nodes"]:
        yield html.aside("At each site, ", html.code("./site.sh log"), " lists every reply.")


def _privacy(run: StoredRun) -> Record:
    """Return the summary's entry. A run from before there was one had no protection."""
    plain: Record = {"secure_aggregation": False, "real_nodes": None}
    return run.summary["privacy"] or plain | {"sitting_out": {}, "kept_back": {}}


def _fewest(privacy: Record) -> str:
    return pluralize(min(map(len, privacy["cohorts"])), "site")


def _releases(run: StoredRun, privacy: Record) -> list[tuple[str, str]]:
    summary, is_secure = run.summary, privacy["secure_aggregation"]
    summed = (
        f"Only sums over {_fewest(privacy)} or more, less any that were away" if is_secure else OWN
    )
    subgroups = OWN
    if is_secure:
        subgroups = "Only sums, unless too few sites were unseen" if run.has_unseen else "Only sums"
    has_words = any(each["tokens"] for each in run.audited.values())
    releases = [
        (run.settings.strategy == "erm", "The training rows", "All of them"),
        (True, "Row counts, a hash of the files, and notes on how they were read", OWN),
        (True, "Names and types of columns, and names of classes and common values", OWN),
        (
            True,
            "Each column's mean, spread, octiles and counts",
            f"{OWN} rounded, and exact sums" if is_secure else OWN,
        ),
        (
            run.settings.data.train,
            "Keyed hashes of identifiers and rows",
            f"{OWN}, without the key",
        ),
        (run.audited, "The audit's means, histograms and hit counts by class", OWN),
        (has_words, "The words or activities that the audit masked", OWN),
        (run.has_global_model, "Model updates, gradients and validation scores", summed),
        (summary.get("importance"), "The features' summed contributions", summed),
        (summary["expected_at_new_site"], "Counts of labels and scores at held-out sites", OWN),
        (
            run.has_global_model,
            "Counts of test labels and scores",
            f"{OWN}, unless it is small or releases no scores",
        ),
        (summary["gain_by_site"], "The same for the model that a site trained alone", OWN),
        (summary["subgroups"], "Names of subgroups", OWN),
        (summary["subgroups"], "Sums of labels, predictions and errors by subgroup", subgroups),
        (
            run.settings.strategy == "lgfl",
            "Personal models, for review",
            "Nothing: they are encrypted",
        ),
        (run.personal, "Personal models and their scores", "Those of sites with share-scores"),
    ]
    return [(what, read) for has_left, what, read in releases if has_left]


def _noisy_releases(run: StoredRun) -> list[tuple[str, str]]:
    privacy = _privacy(run)
    noisy = f"{OWN}, with noise"
    if privacy["secure_aggregation"]:
        noisy = f"Only noisy sums over {_fewest(privacy)} or more, less any that were away"
    test = "With noise: each unseen site's own, or their sum" if run.has_unseen else noisy
    return [
        ("Names of columns", OWN),
        ("Histograms of columns and labels", noisy),
        ("Clipped gradients and products of inputs", noisy),
        ("Counts of training labels and scores, for calibration", noisy),
        ("Counts of test labels and scores", test),
    ]
