"""Test labels choose nothing."""

from fedgen_app.results.saved_model import SavedModel
from tests.tables import patients


def test_an_unseen_sites_labels_change_neither_the_best_model_nor_the_last(clinics):
    # Tracking puts a test score beside each round's validation, where it could be mistaken for it.
    settings = {"track.test": True, "threshold": "f1"}
    honest, rows = clinics(settings), patients(seed=3)
    rows["outcome"] = rows.outcome.map({"ill": "well", "well": "ill"})
    rows.to_csv(clinics.files["u"], index=False)
    flipped = clinics(settings)

    def favourite(run):
        return max(run.metrics, key=lambda record: record["test"]["accuracy"])["round"]

    assert favourite(flipped) != favourite(honest)
    assert flipped.summary["best"] == honest.summary["best"]
    for file in ("model", "best"):
        one, other = (SavedModel.read(getattr(run.folder, file)) for run in (honest, flipped))
        assert (one.sha256, one.threshold) == (other.sha256, other.threshold)
