"""A row that an earlier run trained or validated on is never a test row of an update."""

import shutil

import numpy as np
import pandas as pd
import pytest

from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.cache import cache_folder
from fedgen_app.datasets.plan import EarlierSite
from fedgen_app.datasets.table import SPLITS
from tests.tables import Read, write_sites


def plain(rows, seed=0):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(generator.normal(size=(rows, 3)).round(4), columns=[*"xyz"])
    return frame.assign(
        outcome=generator.choice(["ill", "well"], rows), n=seed * 10**4 + frame.index
    )


def visits(rows, seed=0):
    """Later rows are of new people and of earlier ones."""
    people = np.random.default_rng(seed).integers(seed * 12, seed * 12 + 24, rows)
    return plain(rows, seed).assign(person=[f"p{each}" for each in people])


def coarse(rows, seed=0):
    return plain(rows, seed).assign(**{name: lambda f, name=name: f[name] > 0 for name in "xyz"})


def events(rows, seed=0):
    frame = plain(rows, seed)
    return frame.assign(case=[f"c{each // 4}" for each in frame.n], outcome=frame.outcome[::4])


KINDS = {
    "rows": (plain, {}),
    "people": (visits, {"group": "person"}),
    "in time": (plain, {"time": "n"}),
    "windows": (plain, {"window": {"length": 4, "step": 1}}),
    "traces": (events, {"case": "case"}),
}


class Run(Read):
    """This reads the frames as a run would, which may continue an `earlier` one."""

    def __init__(self, folder, data, earlier=None, seed=0, **frames):
        shutil.rmtree(folder / "sites", ignore_errors=True)
        ignored = {} if "time" in data else {"ignore": "n"}
        super().__init__(write_sites(folder / "sites", **frames) | ignored | data, seed=seed)
        sites = (earlier.known if earlier else {}).items()
        known = {n: e.model_copy(update={"is_gone": n not in frames}) for n, e in sites}
        self.plan = self.schema.plan.model_copy(update={"earlier": known})
        self.frames = frames
        self.known = known | {
            name: EarlierSite(record=self.sites.record_splits(name, self.plan))
            for name in self.sites.training
        }

    def used(self, split, site="a", column="n"):
        """Return the column's values in the rows that the split's examples hold."""
        examples = self.sites._files._split(site, self.sites.is_held_out(site), self.plan).examples
        own = examples[split]
        spans = (own.order[at : at + n] for at, n in zip(own.starts, own.lengths, strict=True))
        return {*self.frames[site][column].iloc[[row for span in spans for row in span]]}

    def learnt(self, site="a", column="n"):
        return self.used("train", site, column) | self.used("validation", site, column)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("change", ["appended", "prepended", "trimmed", "new seed"])
def test_it_holds_however_the_file_has_changed(tmp_path, kind, change):
    make, data = KINDS[kind]
    old, new = make(400), make(200, seed=1)
    frame = {"appended": [old, new], "prepended": [new, old], "trimmed": [old[:360]]}
    frame = pd.concat(frame.get(change, [old]))
    earlier = Run(tmp_path, data, a=old)
    update = Run(tmp_path, data, earlier, seed=int(change == "new seed"), a=frame)
    for column in ["n", *["person"] * (kind == "people")]:
        assert not update.used("test", column=column) & earlier.learnt(column=column)
    assert not update.used("validation") & earlier.used("train")
    assert len(update.used("test")) > 0.07 * len(frame)


def test_without_the_record_a_grown_file_would_test_on_training_rows(tmp_path):
    earlier = Run(tmp_path, {}, a=plain(400))
    grown = pd.concat([plain(400), plain(200, 1)])
    assert len(Run(tmp_path, {}, a=grown).used("test") & earlier.learnt()) > 30
    update = Run(tmp_path, {}, earlier, a=grown)
    assert update.used("test") & {*range(400)} == earlier.used("test")
    assert len(update.used("test")) == pytest.approx(120, abs=15)


def test_rows_are_known_when_shuffled_relabelled_moved_or_back_after_a_run(tmp_path):
    first = Run(tmp_path, {}, a=plain(400))
    second = Run(tmp_path, {}, first, a=plain(300, 1))
    back = plain(400).sample(frac=1, random_state=0).assign(outcome=[*plain(400, 5).outcome])
    third = Run(tmp_path, {}, second, renamed=pd.concat([plain(300, 1), back]).iloc[:, ::-1])
    assert third.used("test", "renamed") == first.used("test") | second.used("test")


def test_rows_that_are_all_alike_keep_their_splits_by_number(tmp_path):
    earlier = Run(tmp_path, {"split": "random"}, a=coarse(400))
    grown = pd.concat([coarse(400), coarse(400, 1)])
    update = Run(tmp_path, {"split": "random"}, earlier, a=grown)
    assert update.used("test") & {*range(400)} == earlier.used("test")
    assert len(update.used("test")) == pytest.approx(160, abs=20)


def test_an_unseen_site_does_not_test_on_rows_that_trained_elsewhere(tmp_path):
    earlier, data = Run(tmp_path, {}, a=plain(400)), {"test-clients": "u"}
    update = Run(tmp_path, data, earlier, a=plain(300, 2), u=pd.concat([plain(400), plain(50, 1)]))
    assert update.used("test", "u") == earlier.used("test") | {*plain(50, 1).n}
    copied = plain(400)[lambda frame: frame.n.isin(earlier.learnt())]
    with pytest.raises(FedGenError, match="learnt from every row of u"):
        Run(tmp_path, data, earlier, a=plain(300, 2), u=copied).used("test", "u")


def test_a_site_whose_record_is_lost_gives_no_test_rows(tmp_path):
    earlier = Run(tmp_path, {}, a=plain(410))
    (cache_folder() / "splits" / f"{earlier.known['a'].record}.safetensors").unlink()
    update = Run(tmp_path, {}, earlier, a=pd.concat([plain(410), plain(190, 1)]))
    assert [len(update.used(split)) for split in SPLITS] == [540, 60, 0]
    renamed = Run(tmp_path, {}, earlier, b=plain(410))
    later = Run(tmp_path, {}, Run(tmp_path, {}, earlier, a=plain(190, 1)), a=plain(410))
    assert renamed.used("test", "b") == later.used("test") == set()


EDITS = {
    "a column gone": (plain, lambda f: f.drop(columns="z"), {}),
    "a column rounded": (plain, lambda f: f.round({"y": 1}), {}),
    "single precision": (plain, lambda f: f.astype(dict.fromkeys("xyz", "float32")), {}),
    "a new factor": (plain, lambda f: f, {"factors": {"x": 2}}),
    "all new factors": (plain, lambda f: f, {"factors": dict.fromkeys("xyz", 2)}),
    "few distinct rows": (coarse, lambda f: f, {"split": "random"}),
    "people edited": (visits, lambda f: f.round(1), {"group": "person"}),
}


@pytest.mark.parametrize("site", ["a", "renamed"])
@pytest.mark.parametrize("edit", EDITS)
def test_it_holds_when_cells_or_settings_have_changed(tmp_path, edit, site):
    make, change, data = EDITS[edit]
    earlier = Run(tmp_path, {key: data[key] for key in data.keys() - {"factors"}}, a=make(400))
    update = Run(tmp_path, data, earlier, **{site: change(pd.concat([make(400), make(200, 1)]))})
    assert not update.used("test", site) & earlier.learnt()
    assert (len(update.used("test", site)) > 40) == (edit != "all new factors")


def test_rows_that_are_equal_by_chance_are_not_taken_for_copies(tmp_path):
    frames = {name: plain(400, seed).round(1).drop(columns="z") for seed, name in enumerate("abcu")}
    frames = {name: each.assign(z=each.n * 7 % 5) for name, each in frames.items()}
    data = {"test-clients": "u", "split": "random"}
    earlier = Run(tmp_path, data, **frames)
    assert len(frames["u"].merge(frames["a"], on=[*"xyz", "outcome"])) > 5
    update = Run(tmp_path, data, earlier, **frames)
    assert all(update.used("test", name) == earlier.used("test", name) for name in frames)
