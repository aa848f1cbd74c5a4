"""This part of the model card says how the model was made, and where it is."""

from fedgen_app.common.formatting import pluralize
from fedgen_app.common.metrics import format_quantity
from fedgen_app.config.yaml_text import format_inline
from fedgen_app.report import html
from fedgen_app.report.html import Content
from fedgen_app.report.stored import StoredRun
from fedgen_app.report.tasks import task_report
from fedgen_app.report.training import delivery_note

NETWORKS = {
    "wide-deep": "An additive model with a ridge penalty, and a small neural network on top",
    "mlp": "A multilayer perceptron",
    "cnn": "A convolutional neural network",
    "gru": "A recurrent neural network",
}
CALIBRATED_ON = {
    "validation-rows": "On the training sites' validation rows.",
    "held-out-sites": "On the errors at held-out training sites.",
    "training-rows": "On the training rows.",
}


def method_facts(run: StoredRun) -> Content:
    summary, task = run.summary, task_report(run)
    versions = ", ".join(f"{name} {each}" for name, each in (summary["software"] or {}).items())
    return html.facts(
        {
            "Model": _model(run),
            "Training": _training(run),
            "Model selection": _selection(run),
            "Predictor selection": _predictor_selection(run),
            "Class imbalance": _imbalance(run) if summary["task"] == "classification" else None,
            "Recalibration": CALIBRATED_ON.get(summary["calibrated_on"], "None."),
            "Output": task.output(),
            "Updated from": summary.get("earlier") and html.name(summary["earlier"]["run"]),
            "Privacy": _privacy(run),
            "To reproduce": (
                (html.code("config.yaml"), f" has every setting, with seed {run.settings.seed}. "),
                "The privacy noise does not follow the seed. " if run.is_private else None,
                versions and f"The server had {versions}.",
            ),
            "Full model": (
                run.has_global_model
                and (
                    (html.code("model.safetensors"), ", whose weights have the SHA-256 "),
                    (html.code(summary["weights_sha256"]), "."),
                )
            )
            or None,
        }
    )


def _model(run: StoredRun) -> Content:
    name = run.summary.get("model") or run.settings.model.name
    if name == "linear":
        return f"{task_report(run).linear_model}."
    if name == "wide-deep" and (run.is_private or run.summary["delivered_round"] == 0):
        return "An additive model: that of ", html.name(name), ", without its neural network."
    return NETWORKS.get(name, "A neural network"), " (", html.name(name), ")."


def _training(run: StoredRun) -> Content:
    settings, start, rounds = run.settings, run.summary["start"], run.summary["rounds_completed"]
    if run.is_private:
        return f"{pluralize(rounds, 'step')} of gradient descent on clipped, noisy gradients."
    is_plain = run.summary.get("model") == "linear" and not settings.model.penalty
    penalty = None if is_plain else (start or {}).get("penalty")
    ridge = f", with a ridge penalty of {format_quantity(penalty)}" if penalty else ""
    strategy = html.name(settings.global_strategy or settings.strategy)
    return [
        start and f"An exact fit from sums over the sites{ridge}. ",
        ("The strategy ", strategy, f" ran for {pluralize(rounds, 'round')}. ") if rounds else None,
        ("Then personal models, by ", html.name(settings.strategy), ".")
        if run.personal and run.has_global_model
        else None,
    ]


def _selection(run: StoredRun) -> Content:
    if run.is_private or not (run.has_global_model and run.summary["rounds_completed"]):
        return "No round was chosen."
    return [*delivery_note(run)]


def _predictor_selection(run: StoredRun) -> Content:
    masked = run.summary["suppressed"]
    audit = "An audit compared each predictor between the training sites." if run.audited else None
    result = (" Masked: ", html.names(masked), ".") if masked else " No predictor was masked."
    return audit or "There was no audit.", result


def _imbalance(run: StoredRun) -> Content:
    if weights := run.settings.training.class_weights:
        return "Classes were weighted: ", html.code(format_inline(weights)), "."
    return "No class was weighted or resampled."


def _privacy(run: StoredRun) -> str:
    privacy = run.summary["privacy"] or {}
    secure = "Secure aggregation" if privacy.get("secure_aggregation") else "No secure aggregation"
    if not run.is_private:
        return f"{secure}, and no differential privacy."
    spent = f"ε = {privacy['epsilon']:.2f} and δ = {privacy['delta']:g} for each {privacy['unit']}"
    return f"{secure}, and differential privacy with {spent}."
