"""Under `privacy.epsilon` no identifier is learnt from, and `fedgen check` says what to set."""

import numpy as np
import pytest

import fedgen_app
from fedgen_app.cli.check import report
from fedgen_app.datasets.columns.names import is_named_as_identifier
from tests.privacy.studies import QUICK, Hospitals, seed_noise


@pytest.fixture
def hospitals(tmp_path, monkeypatch):
    """Each site numbers its rows apart, and the ill first, so that the number gives them away."""
    seed_noise(monkeypatch)
    hospitals = Hospitals(tmp_path)
    del hospitals.base["data"]["features"]
    for place, (name, rows) in enumerate(hospitals.frames.items()):
        rows = rows[["acidity", "outcome"]].sort_values("outcome", ignore_index=True)
        rows = rows.assign(PatientID=20_000 + 2_000 * place + rows.index, unit_id=rows.index % 3)
        rows.to_csv(tmp_path / f"sites/{name}.csv", index=False)
        hospitals.frames[name] = rows
    return hospitals


def test_a_number_named_as_an_identifier_is_left_out_and_a_code_is_not(hospitals):
    finished = hospitals(QUICK)
    assert "Left out 'PatientID': it looks like a row identifier." in finished.summary["notices"]
    model, rows = fedgen_app.load(finished.folder.path), hospitals.frames["u"]
    assert model.features == ["acidity", "unit_id"]
    assert len(model.predict(rows.drop(columns="PatientID"))) == len(rows)


@pytest.mark.parametrize(
    "choice", [{"data.features": ["acidity", "patientid"]}, {"data.types.PatientID": "number"}]
)
def test_the_settings_can_keep_it(hospitals, choice):
    finished = hospitals(QUICK | choice | {"data.allow-shift": ["PatientID"]})
    assert "PatientID" in fedgen_app.load(finished.folder.path).features


def test_names_of_quantities_are_not_names_of_identifiers():
    identifiers = ["id", "patient_id", "RecordID", "subject#", "MRN", "Unnamed: 0", "case no."]
    quantities = ["body mass index", "cost per patient", "time on phone", "uric acid", "paid"]
    quantities += ["household", "number of stays", "sample", "NO2", "NO", "zip code"]
    assert list(filter(is_named_as_identifier, identifiers + quantities)) == identifiers


def test_a_check_names_what_a_private_run_would_miss(hospitals, tmp_path):
    for place, (name, rows) in enumerate(hospitals.frames.items()):
        rows.assign(
            counter=rows.index + 1,
            subject_id=1_000 * place + rows.index // 5,
            admitted=np.datetime64("2020-01-01") + np.random.default_rng(0).permutation(len(rows)),
        ).to_csv(tmp_path / f"sites/{name}.csv", index=False)

    def shown(overrides):
        return "\n".join(report(hospitals.request(overrides).settings, show_all=False))

    found = shown({})
    assert "Add 'counter' to data.ignore" in found
    assert "Several rows share each value of 'subject_id'" in found
    assert "learns little or nothing from 'admitted'." in found
    answered = shown({"data.group": "subject_id", "data.ignore": ["counter", "admitted"]})
    assert answered.count("private run") == 1
    assert "privacy.epsilon" not in answered
    assert "private run" not in shown({"privacy.epsilon": None})
