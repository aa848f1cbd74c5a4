"""Questions say what is ambiguous in the data, and which settings resolve it."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from traceback import walk_tb
from typing import Any

from pydantic import BaseModel, Field

from fedgen_app.common.errors import CellError, FedGenError, PrivateError, describe_error
from fedgen_app.common.formatting import join_limited, pluralize
from fedgen_app.config.yaml_text import format_inline

MAX_SHOWN, NAMES_SHOWN = 100, 4


class Answer(BaseModel):
    """An answer is one line of config, under `data`, with the condition under which it is right."""

    condition: str
    setting: str
    value: Any
    column: str = ""  # for a setting that is given by column
    by_site: bool = False

    def assignment(self, site: str) -> tuple[str, str]:
        """Return the dotted key and the value in YAML."""
        section = f"data.sites.{site}" if site and self.by_site else "data"
        key = f"{section}.{self.setting}"
        if "=" in self.column:  # which would end the key in --set
            return key, format_inline({self.column: _unquoted(self.value)})
        return f"{key}.{self.column}" if self.column else key, format_inline(_unquoted(self.value))


class Question(BaseModel):
    problem: str
    answers: list[Answer] = []
    site: str = ""
    column: str = ""
    is_located: bool = False  # whether the problem names its file, and so needs no site
    may_be_real: bool = False  # so that `data.allow-shift` resolves it too
    private: str = Field(default="", exclude=True)  # quotes a cell's value, so it is never sent
    origin: str = Field(default="", exclude=True)  # the code that raised its error

    @classmethod
    def from_error(cls, error: FedGenError, column: str = "") -> "Question":
        choices = error.choices if isinstance(error, CellError) else {}
        answers = [
            Answer(condition=condition, setting=setting, value=value)
            for condition, (setting, value) in choices.items()
        ]
        frames = [(frame.f_code.co_name, line) for frame, line in walk_tb(error.__traceback__)]
        return cls(
            problem=describe_error(error),
            private=str(error),
            origin=str(frames[-2:]),
            answers=answers,
            column=column,
            is_located=True,
        )


class Findings(BaseModel):
    """A question stops the work, and a notice does not."""

    # Factories, since pydantic is slow to copy a default, and each client has many of these.
    questions: list[Question] = Field(default_factory=list)
    notices: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)  # those notices that may explain a bad score

    @classmethod
    def warning(cls, notice: str) -> "Findings":
        return cls(notices=[notice], warnings=[notice])

    def extend(self, other: "Findings") -> None:
        self.questions.extend(other.questions)
        self.notices.extend(other.notices)
        self.warnings.extend(other.warnings)

    def at_site(self, site: str) -> "Findings":
        """Name the site in each question that does not name its file."""
        questions = [
            each if each.is_located else each.model_copy(update={"site": site})
            for each in self.questions
        ]
        return self.model_copy(update={"questions": questions})


def merge_notices(by_site: Mapping[str, Iterable[str]]) -> list[str]:
    """List each notice once, after the sites that it is about."""
    sites = defaultdict(list)
    for site, notices in by_site.items():
        for notice in notices:
            sites[notice].append(site)
    return [f"{join_limited(names, NAMES_SHOWN)}: {notice}" for notice, names in sites.items()]


def raise_questions(
    questions: Sequence[Question], allowed: Sequence[str], as_flags: bool = False
) -> None:
    """Raise all the questions as one error. `allowed` is what `data.allow-shift` lists already."""
    if questions:
        private = "\n".join(_format_questions(questions, allowed, as_flags, with_values=True))
        public = "\n".join(_format_questions(questions, allowed, as_flags, with_values=False))
        raise PrivateError(private, public)


def _unquoted(value: Any) -> Any:
    """Write whole numbers without quotes. A config reads codes as text all the same."""
    if isinstance(value, dict):
        return {_unquoted(old): _unquoted(new) for old, new in value.items()}
    if isinstance(value, list):
        return list(map(_unquoted, value))
    is_integer = isinstance(value, str) and re.fullmatch(r"0|-?[1-9]\d{0,17}", value, re.ASCII)
    return int(value) if is_integer else value


def _format_questions(
    questions: Sequence[Question], allowed: Sequence[str], as_flags: bool, with_values: bool
) -> Iterator[str]:
    def line(answer: Answer, site: str) -> str:
        key, value = answer.assignment(site)
        if as_flags:
            return f"--set {shlex.quote(f'{key}={value}')}"
        return f"{format_inline(key)}: {value}"

    # Problems are grouped by their answers or, if they have none, by their column or origin.
    problems: dict[tuple[str, ...] | str, dict[str, None]] = defaultdict(dict)
    for each in questions:
        text = (with_values and each.private) or each.problem
        lines = tuple(f"{one.condition}:\n     {line(one, each.site)}" for one in each.answers)
        key = lines or each.column or each.origin
        problems[key][f"{each.site}: {text}" if each.site else text] = None
    shifts = list(dict.fromkeys(each.column for each in questions if each.may_be_real))
    if len(problems) == 1 and not (questions[0].answers or shifts):
        yield join_limited(list(next(iter(problems.values()))), NAMES_SHOWN, "\n")
        return
    count, target = pluralize(len(problems), "question"), "command" if as_flags else "config"
    yield f"The data raises {count}. Add the answers to the {target}."
    for number, (key, texts) in enumerate(list(problems.items())[:MAX_SHOWN], start=1):
        yield f"\n{number}. " + join_limited(list(texts), NAMES_SHOWN, "\n   ")
        yield from (f"   {each}" for each in (key if isinstance(key, tuple) else ()))
    if len(problems) > MAX_SHOWN:
        yield f"\n{len(problems) - MAX_SHOWN:,} more are not shown."
    if shifts:
        accept = Answer(condition="", setting="allow-shift", value=[*allowed, *shifts])
        yield f"\nWhere a difference is real, list its column:\n     {line(accept, '')}"
