"""The model card ends with what only the author knows, which `card.yaml` may supply."""

from collections.abc import Iterator

from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.config.yaml_text import parse_yaml
from fedgen_app.report import html
from fedgen_app.report.html import Content
from fedgen_app.report.stored import StoredRun

QUESTIONS = {
    "intended-use": "Who is to use the model, for whom, and for which decision?",
    "sources": "Where is the data from, in which setting, and from which dates?",
    "eligibility": "Who was included and excluded, and which treatments did they get?",
    "outcome": "How and when was the outcome assessed, and was that blind to the predictors?",
    "predictors": "Why these, and how and when is each measured?",
    "sample-size": "Why is the data enough?",
    "fairness": "Which inequalities are known, and how were they addressed?",
    "limitations": "Which biases may remain, and what must a user check in the inputs?",
    "ethics": "Who approved the study, and was consent given or waived?",
    "funding": "Who paid, and are there conflicts of interest?",
    "protocol": "Where is the protocol, and is the study registered?",
    "availability": "How can others get the data and the model?",
    "involvement": "How were patients or the public involved?",
}


def statements_part(run: StoredRun) -> Iterator[Content]:
    given = _read(run)
    if given.keys() < QUESTIONS.keys():
        yield html.p(
            ("The author must supply these. Put a line for each in ", html.code("card.yaml")),
            (" in the report's folder, as in ", html.code("ethics: Approved by ...")),
            (", and run ", html.code("fedgen report ."), " there."),
        )
    yield html.facts(
        {
            key: html.tag("span", given[key], class_="statement")
            if key in given
            else (html.badge("to fill in", "unverified"), f" {question}")
            for key, question in QUESTIONS.items()
        }
    )


def _read(run: StoredRun) -> dict[str, str]:
    if not (file := run.folder.card).exists():
        return {}
    given = parse_yaml(file.read_bytes(), str(file), lambda key: True) or {}
    if not isinstance(given, dict) or not all(isinstance(e, str | None) for e in given.values()):
        raise FedGenError(f"{file} must hold a text for each key, as in 'ethics: Approved by ...'.")
    for key in map(str, given.keys() - QUESTIONS.keys()):
        raise FedGenError(f"{file}: '{key}' is unknown. {suggest(key, QUESTIONS)}")
    return {key: text.strip() for key, text in given.items() if text and text.strip()}
