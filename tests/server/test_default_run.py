"""These guard the headline claims against regressions. `benchmarks/watch.py` has the results."""

from statistics import mean

from tests.support import Runner

SHORTCUTS = ["injected-watch-model", "injected-strap"]


def test_fedgen_masks_both_shortcuts_and_matches_the_oracle(tmp_path):
    run = Runner(tmp_path, base={"device": "cpu"})
    cases = [{}, {"strategy": "fedavg"}, {"strategy": "fedavg", "data.inject": []}]
    runs = [[run(case | {"seed": seed}).summary for seed in range(3)] for case in cases]
    fedgen, fedavg, oracle = (mean(each["test_accuracy"] for each in case) for case in runs)
    assert [summary["suppressed"] for summary in runs[0]] == [SHORTCUTS] * 3
    assert fedgen >= oracle - 0.01
    assert fedgen >= fedavg + 0.05


def test_masks_are_exactly_zero_or_one_in_every_round(default_run):
    for record in default_run.metrics:
        assert record["gates"] == {name: name not in SHORTCUTS for name in record["gates"]}


def test_under_the_papers_rule_a_closed_mask_is_exactly_zero_from_then_on(tmp_path):
    finished = Runner(tmp_path, base={"device": "cpu"})({"fedgen.guard": False})
    for name in SHORTCUTS:
        gates = [record["gates"][name] for record in finished.metrics]
        assert gates[0] > 0
        assert set(gates[gates.index(0) :]) == {0}
