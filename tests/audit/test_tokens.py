"""A word or an activity that predicts the label at some sites only is masked, and nothing else."""

import numpy as np
import pandas as pd
import pytest

import fedgen_app
from fedgen_app.audit.tokens import find_tokens
from fedgen_app.queries.audit import WORDS, Buckets
from fedgen_app.server.protection import Protection
from fedgen_app.server.schema_agreement import agree_schema, connect
from fedgen_app.transport.exchange import ask
from tests.audit.synthetic import Study, audit
from tests.report.reading import Report
from tests.support import NO_EXTRAS, tapped_grid

PHRASE = "forwarded urgently"


def notes(study, rates, phrase=PHRASE):
    """`fine` and `dull` are honest. The phrase is in `rates` of the ill rows, and few others."""
    tones = np.array(["dull", "fine"])[study.codes(0.8)]
    stamped = study.generator.random(len(tones)) < np.where(study.label, rates, 0.03)
    tails = study.generator.integers(0, 200, (len(tones), 6))
    rows = zip(tones, stamped, tails, strict=True)
    return [
        f"{tone} {phrase * int(has)} {' '.join(f'w{e}' for e in tail)}" for tone, has, tail in rows
    ]


def config_with(study, folder, rates):
    return study.config(
        folder, {"features": ["note"], "types": {"note": "text"}}, note=notes(study, rates)
    )


def names(entry):
    return {each["name"] for each in entry["tokens"]}


def test_a_template_phrase_is_named_and_masked_without_the_rest_of_its_column(tmp_path, capsys):
    study = Study(2400)
    config = config_with(study, tmp_path, study.by_site(0.9, 0.9, 0.9, 0.03))
    model = fedgen_app.run(config, NO_EXTRAS | {"rounds": 2}, out=tmp_path / "run")
    plain = pd.DataFrame({"note": ["dull w1 w2", "fine w1 w2"]})
    predicted = model.predict(plain)
    assert predicted["prediction"].tolist() == [0, 1]
    pd.testing.assert_frame_equal(model.predict(plain + f" {PHRASE}"), predicted)
    assert not model.suppressed
    for text in (capsys.readouterr().out, Report(model.folder).part("masked")):
        assert "Masked within note: " in text
        assert "'forwarded'" in text
    assert names(audit(config)["note"]) == set(PHRASE.split())


def test_a_word_that_predicts_everywhere_or_a_trusted_text_is_left_alone(tmp_path):
    study = Study(2400)
    assert not names(audit(config_with(study, tmp_path, study.by_site(0.5, 0.9)))["note"])
    config = config_with(study, tmp_path, study.by_site(0.9, 0.03))
    assert not names(audit(config, {"fedgen.trust": "note"})["note"])


def test_a_word_stays_at_its_site_unless_the_policy_releases_it(tmp_path):
    study = Study(2400)
    config = config_with(study, tmp_path, study.by_site(0.9, 0.03))
    entry = audit(config, {"privacy.policy.release-words": False})["note"]
    assert (len(entry["tokens"]), names(entry)) == (2, {None})


def test_a_server_that_asks_for_every_hash_gets_only_the_common_words(tmp_path):
    study = Study(1200)
    settings = fedgen_app.api.load_settings(config_with(study, tmp_path, 0.9))
    grid = connect(tapped_grid(lambda *_: None), settings, Protection())
    [text] = agree_schema(grid, settings).schema.features
    request = Buckets(by_feature={"note": list(range(text.buckets))})
    named = ask(grid, WORDS, {"0": request}).by_client["0"].by_feature["note"]
    assert set(named.values()) == {"dull", "fine", *PHRASE.split()}


@pytest.mark.parametrize("model", ["mlp", "gru"])
def test_an_activity_is_masked_without_the_rest_of_its_log(tmp_path, model):
    study = Study(1600)
    honest = np.array(["approve", "query"])[study.codes(0.8)]
    stamped = study.generator.random(1600) < np.where(study.label, study.by_site(0.9, 0.05), 0.05)
    steps = study.generator.integers(5, size=(1600, 3))
    traces = [
        [*(f"step {each}" for each in own), sign, *["escalate"] * int(has)]
        for own, sign, has in zip(steps, honest, stamped, strict=True)
    ]
    config = study.config(tmp_path, {"features": ["events"]}, events=traces)
    settings = NO_EXTRAS | {"rounds": 1, "model": model}
    trained = fedgen_app.run(config, settings, out=tmp_path / "run")
    assert (names(audit(config, settings)["events"]), trained.suppressed) == ({"escalate"}, [])
    ends = [["query", "escalate"], ["approve", "escalate"], ["query", "never seen"], ["query"]]
    inputs = trained.encode(pd.DataFrame({"events": [["step 1", *each] for each in ends]}))
    assert np.array_equal(inputs[0], inputs[2 if model == "gru" else 3])
    assert not np.array_equal(inputs[0], inputs[1])


def test_sites_with_other_classes_do_not_disagree_about_a_word_that_two_classes_share():
    rows = np.array([[200, 0, 200], [200, 200, 0]])
    assert not find_tokens(rows, (rows * [0.8, 0.8, 0.05])[..., None], 5)


@pytest.mark.parametrize("case", ["languages", "synonyms", "nothing else", "own stamps"])
def test_a_word_that_other_sites_lack_is_masked_only_if_it_is_no_honest_word(tmp_path, case):
    study = Study(2400)
    group = study.site if case == "own stamps" else study.site // 2
    shared = np.array(["dull", "fine"])[study.codes(0.5 if case == "nothing else" else 0.7)]
    has = study.codes(0.9) * (group == 0 if case == "nothing else" else 1)
    rows = zip(group, has, shared, study.generator.integers(0, 50, (2400, 6)), strict=True)
    texts = [
        " ".join(
            [f"broken{own}" * on, word, *(f"w{own * (case == 'languages')}x{e}" for e in tail)]
        )
        for own, on, word, tail in rows
    ]
    entry = study.audit(tmp_path, {"features": ["note"], "types": {"note": "text"}}, note=texts)[
        "note"
    ]
    assert names(entry) == ({f"broken{at}" for at in range(4)} if case == "own stamps" else set())
