"""Nothing that is known only later, in a case or at another site, helps a model or its score."""

import numpy as np
import pandas as pd
import pytest

from fedgen_app.builders.audit_inputs import audit_features
from fedgen_app.config.recipe import Recipe
from fedgen_app.config.sources import load_settings
from tests.tables import Read, write_sites

START, CASES = pd.Timestamp("2024-01-01"), 400
LOG = {"case": "ticket", "time": "time", "derive": "remaining-time"}


def tickets(keeps_running):
    """Return a log as it is exported on day 400. Priority and size both set a case's length."""
    generator, events = np.random.default_rng(0), []
    for day in range(CASES):
        priority, size = generator.choice(["high", "low"], p=[0.3, 0.7]), generator.lognormal()
        days = (10 if priority == "high" else 60) * size**0.3 * generator.uniform(0.6, 1.4)
        last, is_closed = generator.choice(["Fix", "Refuse"]), day + days < CASES
        case = {
            "ticket": f"T{day}",
            "priority": priority,
            "size": size,
            "opened": START + pd.Timedelta(days=day),
            "closed": START + pd.Timedelta(days=int(day + days)) if is_closed else None,
            "hours": 24 * days if is_closed else None,
            "result": f"{last} done" if is_closed else None,
            "state": generator.choice(["filed", "billed"]) if is_closed else "open",
            "fee": generator.uniform(9, 99) if is_closed else None,
        }
        events += [
            case | {"activity": name, "time": START + pd.Timedelta(days=day + share * days)}
            for name, share in [("Open", 0), ("Check", 0.1), (last, 1)]
            if is_closed or (keeps_running and day + share * days < CASES)
        ]
    log = pd.DataFrame(events)
    track = log.ticket.map({f"T{day}": "abcdef"[generator.integers(6)] for day in range(CASES)})
    answer = track.where(log.activity == "Check", "none")
    staff = generator.choice([560_872, 560_912, *range(2_670_601, 9_000_000, 700_001)], len(events))
    return log.assign(clerk=staff, track=track, answer=answer, time=log.time.dt.round("s"))


@pytest.mark.parametrize(
    ("keeps_running", "late"),
    [(True, "closed hours result track state fee"), (False, "closed hours result track")],
)
def test_attributes_from_a_cases_end_are_left_out_and_those_from_its_start_are_not(
    tmp_path, keeps_running, late
):
    found = Read(write_sites(tmp_path, a=tickets(keeps_running)) | LOG)
    assert found.schema.plan.left_out == dict.fromkeys(late.split(), "hindsight")
    assert found.types["clerk"] == "category"


def test_a_listed_attribute_is_kept(tmp_path):
    data = write_sites(tmp_path, a=tickets(True)) | LOG | {"features": ["activity", "fee"]}
    assert Read(data).schema.names == ["activity", "fee"]


def test_a_round_shows_a_long_logs_cases_too_seldom_to_memorise_them():
    def steps(rows, **others):
        settings = load_settings({"data": {"train": "a.csv"} | LOG, **others})
        return Recipe.of(settings, 1, rows).training.steps

    assert [steps(1000), steps(50_000), steps(400_000)] == [None, 20, 100]
    assert steps(50_000, training={"epochs": 1}) is None


def test_no_single_activity_is_masked_for_the_remaining_time(tmp_path):
    data = write_sites(tmp_path, a=tickets(False)) | LOG | {"features": ["activity"]}
    assert audit_features(Read(data).schema).tokens == [0]
    assert audit_features(Read(data | {"derive": "next", "label": "activity"}).schema).tokens == [2]


def readings(first, count):
    hours = np.arange(first, first + count)
    times, level = START + pd.to_timedelta(hours, "h"), hours + 0.5
    return pd.DataFrame({"No": hours + 17_521, "time": times, "outcome": level})


@pytest.mark.parametrize(
    ("first", "count", "tested", "notice"),
    [
        (0, 1000, (801.5, 999.5), "left out 798 windows from the times"),
        (2000, 100, (2003.5, 2099.5), None),
        (0, 500, (3.5, 499.5), "flatters a forecast. Add later ones"),
    ],
)
def test_an_unseen_site_tests_a_forecast_after_the_training_sites_times(
    tmp_path, first, count, tested, notice
):
    data = write_sites(tmp_path, a=readings(0, 1000), u=readings(first, count))
    data |= {"time": "time", "test-clients": "u", "window": {"length": 3, "horizon": 1}}
    found = Read(data | {"allow-shift": "outcome"})
    labels = found.table("u", "test").labels
    assert (labels.min(), labels.max()) == tested
    assert notice in found.notices if notice else "flatter" not in found.notices
    assert "The same values of 'No'" not in found.notices
