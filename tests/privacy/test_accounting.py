"""The accountant agrees with `dp-accounting`, and the noise is what it assumes."""

import numpy as np
import pytest
from dp_accounting import GaussianDpEvent
from dp_accounting.pld import PLDAccountant
from scipy import stats

from fedgen_app.privacy.accounting import cost_of, epsilon_of
from fedgen_app.privacy.noise import noise_sharers, with_noise


def reference_epsilon(multipliers, delta):
    accountant = PLDAccountant()
    for each in multipliers:
        accountant.compose(GaussianDpEvent(each))
    return accountant.get_epsilon(delta)


@pytest.mark.parametrize("delta", [1e-5, 1e-8])
@pytest.mark.parametrize("multipliers", [[30], [5.5] * 12, [14, 4.4, 7, 2], [0.6, 3]])
def test_epsilon_is_that_of_dp_accounting(multipliers, delta):
    found = epsilon_of(sum(each**-2 for each in multipliers), delta)
    assert found == pytest.approx(reference_epsilon(multipliers, delta), abs=2e-3)


@pytest.mark.parametrize("epsilon", [0.01, 1, 3, 8, 1000])
def test_a_budget_buys_its_epsilon_and_no_more(epsilon):
    assert epsilon_of(cost_of(epsilon, 1e-5), 1e-5) == pytest.approx(epsilon, rel=1e-9)


def test_the_noise_is_normal_and_follows_no_seed():
    draws = []
    for _ in range(2):
        np.random.seed(0)
        draws.append(with_noise(np.full(100_000, 7.0), 3))
    assert stats.kstest(draws[0], "norm", (7, 3)).pvalue > 1e-9
    assert abs(np.corrcoef(*draws)[0, 1]) < 0.03


def test_one_site_in_four_may_drop_out_of_the_noise():
    assert [noise_sharers(sites) for sites in (1, 2, 3, 4, 8, 50)] == [1, 1, 2, 3, 6, 38]
