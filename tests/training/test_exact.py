"""These cases are small enough to work by hand."""

import math

import numpy as np
import pytest
import torch

from fedgen_app.models.state import CLOSED
from fedgen_app.tasks.classification import Classification
from fedgen_app.training.batches import LocalWork
from fedgen_app.training.masks import MaskRule, MaskUpdater, input_gates
from fedgen_app.training.objectives import L1, InvariancePenalty, Proximal, Step, mean_loss

LN3 = math.log(3)


def by_name(flat):
    return {"first": flat[:, :1], "rest": flat[:, 1:]}


def step(logits=((0.0, 0.0),), labels=(0,), valid=None, weights=(0.0,), global_weights=(0.0,)):
    weights = torch.tensor([weights])
    valid = torch.tensor([valid or [1.0] * len(labels)])
    batch = torch.tensor([logits]), torch.tensor([labels]), valid, valid
    return Step(
        Classification(classes=["a", "b"]), *batch, weights, by_name, torch.tensor(global_weights)
    )


def test_cross_entropy_ignores_padding():
    padded = step([[LN3, 0.0], [LN3, 0.0], [9.0, 0.0]], [0, 1, 1], valid=[1.0, 1.0, 0.0])
    assert mean_loss(padded).item() == pytest.approx((math.log(4 / 3) + math.log(4)) / 2)


def test_proximal_term():
    moved = step(weights=[1.0, 2.0], global_weights=[0.0, 4.0])
    assert Proximal(mu=0.5)(moved).item() == 0.25 * (1 + 4)


def test_l1_over_all_weights_or_one():
    weights = step(weights=[-1.0, 2.0, -3.0])
    assert L1(0.5)(weights).item() == 3.0
    assert L1(0.5, only="first")(weights).item() == 0.5


def test_penalty_is_the_product_of_two_half_batch_slopes():
    # Logits (ln 3, 0) give p = (3/4, 1/4): slopes of -ln(3)/4 for label 0, 3 ln(3)/4 for label 1.
    batch = step([[LN3, 0.0]] * 4, [0, 1, 1, 0], valid=[1.0, 1.0, 1.0, 0.0])
    even, odd = (-LN3 / 4 + 3 * LN3 / 4) / 2, 3 * LN3 / 4
    assert InvariancePenalty(2.0)(batch).item() == pytest.approx(2 * even * odd)


def test_penalty_of_a_single_row_is_zero():
    assert InvariancePenalty(1.0)(step([[LN3, 0.0]], [1])).item() == 0


def updater(weights, feature_of=(0, 1), masks=(1.0, 1.0), steps=2, **rule):
    rule = {"alpha": 2, "beta": 0.5, "delta": 0.75, "warm_up": 0, "rate": 1} | rule
    rule = MaskRule(**{"normalise": False} | rule)
    weights = torch.tensor([weights])
    return MaskUpdater(rule, torch.tensor([masks]), torch.tensor(feature_of), weights, [steps])


def after_step(masks, weights=None):
    if weights is not None:
        masks.input_weights[0] = torch.tensor(weights)
    masks.update(active=1)
    return masks.masks[0].tolist()


def test_two_mask_updates_as_the_paper_prints_them():
    masks = updater([[2.0, 4.0]])
    # u = 0, so v = (4, 16) / 4 = (1, 4), with mean 2.5. Then u = (1, 2).
    assert after_step(masks) == [1 + 2.5 - 2 * 1, 1 + 2.5 - 2 * 4]
    # (w - u)^2 = (4, 0), so v = 0.75 * (1, 4) + (1, 0) = (1.75, 3), with mean 2.375.
    assert after_step(masks, [[3.0, 2.0]]) == [1.5 + 2.375 - 3.5, -4.5 + 2.375 - 6]


def test_warm_up_holds_the_masks_but_not_the_variance():
    masks = updater([[2.0, 4.0]], warm_up=0.5)
    assert after_step(masks) == [1, 1]
    assert after_step(masks, [[3.0, 2.0]]) == [1 + 2.375 - 3.5, 1 + 2.375 - 6]


def test_masks_move_even_in_a_single_step():
    assert after_step(updater([[2.0, 4.0]], steps=1, warm_up=0.99)) == [1.5, -4.5]


def test_normalised_update():
    masks = updater([[2.0, 4.0]], normalise=True, rate=0.5)
    assert after_step(masks) == pytest.approx([1 + 0.5 * (1 - 0.8), 1 + 0.5 * (1 - 3.2)])


def test_zero_weights_leave_normalised_masks_alone():
    assert after_step(updater([[0.0, 0.0]], normalise=True)) == [1, 1]


def test_a_feature_averages_the_variance_of_all_its_weights():
    # Feature 0 has squares 4, 0, 4, 8 and feature 1 has 16, 16: the same v = (1, 4) as above.
    masks = updater([[2.0, 0.0, 4.0], [-2.0, math.sqrt(8), 4.0]], feature_of=(0, 0, 1))
    assert after_step(masks) == pytest.approx([1.5, -4.5])


def test_a_convolution_averages_over_its_kernel():
    assert after_step(updater([[[2.0, -2.0], [4.0, 4.0]]])) == [1.5, -4.5]


def test_a_closed_mask_stays_closed_and_leaves_the_mean():
    masks = updater([[2.0, 4.0, 100.0]], feature_of=(0, 1, 2), masks=(1.0, 1.0, CLOSED))
    assert after_step(masks) == [1.5, -4.5, CLOSED]


def test_a_mask_gates_its_feature_at_every_time_step():
    windows = torch.full((1, 2, 5, 4), 8.0)
    gated = windows * input_gates(
        torch.tensor([[0.0, CLOSED, LN3]]), torch.tensor([0, 1, 1, 2]), windows.ndim
    )
    torch.testing.assert_close(gated, torch.tensor([4.0, 0, 0, 6]).expand(1, 2, 5, 4))
    assert not gated[..., 1:3].any()


def test_an_epoch_shows_every_row_once_in_even_batches():
    indices, sizes = LocalWork(batch_size=32, epochs=2).schedule(rows=65, seed=0)
    assert sizes.tolist() == [22, 22, 21] * 2
    batches = [row[:size] for row, size in zip(indices, sizes, strict=True)]
    first, second = np.concatenate(batches[:3]).tolist(), np.concatenate(batches[3:]).tolist()
    assert sorted(first) == sorted(second) == list(range(65))
    assert first != second


def test_steps_run_on_into_the_next_epoch():
    sizes = LocalWork(batch_size=4, steps=5).schedule(rows=7, seed=0).sizes
    assert sizes.tolist() == [4, 3, 4, 3, 4]
