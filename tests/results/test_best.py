"""Test labels choose nothing."""

import numpy as np

from fedgen_app.models.state import ModelState
from fedgen_app.results.best import Best, update_best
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


def winners(rounds, masks=(0,) * 4):
    best = None
    for number, (masked, by_site) in enumerate(rounds, 1):
        loss = sum(each for _, each in by_site.values()) / len(by_site)
        state = ModelState({}, {}, np.array([masks[number - 1]]))
        best = update_best(best, Best(number, 0.5, loss, masked, state, by_site))
        yield best.round


def test_a_round_from_before_a_mask_closed_is_not_the_best():
    losses = [([], 0.1), (["tag"], 0.5), (["tag"], 0.4), (["tag"], 0.45)]
    assert list(winners((masked, {"a": (9, loss)}) for masked, loss in losses)) == [1, 2, 3, 3]


def test_nor_is_one_from_before_a_mask_began_to_close():
    rounds = [([], {"a": (9, loss)}) for loss in (0.1, 0.2, 0.3, 0.4)]
    assert list(winners(rounds, masks=[1, 3, 0, -0.1])) == [1, 1, 3, 3]


def test_a_round_does_not_win_because_a_hard_site_missed_it():
    rounds = [{"easy": (9, 0.1), "hard": (9, 0.9)}, {"easy": (9, 0.2)}, {"hard": (9, 0.8)}]
    assert list(winners(([], each) for each in rounds)) == [1, 1, 3]
