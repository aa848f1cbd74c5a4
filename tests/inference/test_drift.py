"""New rows' columns are compared with the training rows', and weighed by the model's use."""

import numpy as np
import pytest

from fedgen_app.cli import app
from tests.inference.sites import TASKS, labelled, people

NEW = people(600, seed=2)
EVERY_OTHER = NEW.index % 2 == 0
CHANGES = {
    "mean": ("age", NEW.age + 7, r"a mean of 6[67]\.\d+, against [56]\d\.\d+"),
    "spread": ("dose", 5 + (NEW.dose - 5) * 0.4, r"0\.[34]\d* times the spread"),
    "gaps": ("height", NEW.height.mask(NEW.index % 3 == 0), r"is empty in [34]\d% of rows"),
    "shares": ("ward", NEW.ward.mask(EVERY_OTHER, "b"), r"is 'b' in 6\d% of rows, against 3\d%"),
    "values": ("ward", NEW.ward.mask(NEW.index % 8 == 0, "d"), r"new or rare value in 12% of"),
}


@pytest.mark.filterwarnings("ignore:.*'ward'")
@pytest.mark.parametrize("change", CHANGES)
def test_the_column_that_changed_is_named_alone(trained, change):
    name, values, text = CHANGES[change]
    rows = NEW.assign(**{name: values})
    assert list(trained().drift(rows)) == [name]
    with pytest.warns(UserWarning, match=f"1 column has drifted.*'{name}'.*{text}"):
        trained().predict(rows)


@pytest.mark.parametrize("rows", [1, 12, 40, 2000])
def test_rows_like_the_training_rows_raise_no_alarm(trained, rows):
    assert not any(trained().drift(people(rows, seed)) for seed in range(10, 20))


@pytest.mark.parametrize("task", TASKS)
def test_evaluate_ranks_them_by_how_much_the_model_relies_on_them(trained, task, tmp_path, capsys):
    rows = labelled(NEW.assign(height=NEW.height + 6, age=NEW.age - 6, shoe=NEW.shoe + 3), task)
    model = trained(task)
    drift = model.evaluate(rows)["drift"]
    assert list(drift) == ["age", "height"]
    assert drift["age"]["effect_size"] == pytest.approx(0.6, abs=0.1)
    with pytest.warns(UserWarning, match="drifted"):
        sizes = model.predict(rows, explain=True).filter(like="contribution_").abs().sum()
    shares = [each["reliance"] for each in drift.values()]
    np.testing.assert_allclose(shares, sizes[[f"contribution_{n}" for n in drift]] / sizes.sum())
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    app(["evaluate", str(model.folder), str(file)], standalone_mode=False)
    assert f"  'age' ({shares[0]:.0%}) has a mean of" in capsys.readouterr().out
