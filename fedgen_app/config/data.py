"""The `data` section says where the rows are, how to read them, and how they become examples."""

import codecs
import math
import zoneinfo
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from fedgen_app.common import limits
from fedgen_app.common.normalize import setting_for, value_key
from fedgen_app.config.section import BelowOne, Count, Positive, Section, Share, one_of


def _number_as_text(name: Any) -> Any:
    """Convert a number to text, since Python programs may name classes and clients by number."""
    return str(name) if isinstance(name, int | float) else name


Name = Annotated[str, Field(min_length=1), BeforeValidator(_number_as_text)]
# A single name is accepted as a list of one.
Names = Annotated[
    list[Name],
    BeforeValidator(lambda names: [names] if isinstance(names, str | int | float) else names),
]
ColumnType = Literal[
    "number", "log", "boolean", "date", "category", "text", "list", "vector", "tokens", "image"
]

TaskName = Literal["classification", "regression", "survival"]
Horizon = Annotated[int, Field(ge=0, le=1_000_000)]

HUB, PUBLIC = "hf://", "public://"
EVERY_COLUMN = "*"
TEST_SUFFIX = "-test"  # for the test file of a site that also trains
XES_CASE, XES_TIME, XES_ACTIVITY = "case:concept:name", "time:timestamp", "concept:name"
# These change values, and so may differ between the clients of one file.
CONVERSIONS = ("recode", "factors", "offsets")
PLACEHOLDER = "FILL-IN"  # in a suggested recoding, where the data does not show the new value
WATCH_WINDOW = {"length": 100, "step": 50}


class ReadSettings(Section):
    """These settings say how to parse a file. Any that is unset is inferred from the file."""

    header: bool | None = None
    columns: Names = []
    rename: dict[str, Name] = {}
    missing: dict[str, Names] = {}
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_rows: list[Count | Annotated[str, Field(min_length=1)]] = []
    time_zone: str | None = None
    pivot_year: Annotated[int, Field(ge=1900, le=2200)] | None = None
    fill_down: Names = []
    recode: dict[str, dict[str, Name | None]] = {}
    factors: dict[str, float] = {}
    offsets: dict[str, float] = {}

    @field_validator("skip_rows", mode="before")
    @classmethod
    def _one_row(cls, rows: Any) -> Any:
        return [rows] if isinstance(rows, str | int) else rows

    @field_validator("recode", mode="before")
    @classmethod
    def _old_values_as_text(cls, columns: Any) -> Any:
        if not isinstance(columns, dict):
            return columns
        return {
            name: {_number_as_text(old): new for old, new in each.items()}
            if isinstance(each, dict)
            else each
            for name, each in columns.items()
        }

    @field_validator("recode")
    @classmethod
    def _refuse_placeholder(cls, columns: dict[str, dict[str, str | None]]) -> Any:
        if any(PLACEHOLDER in each.values() for each in columns.values()):
            raise ValueError(f"replace {PLACEHOLDER} by the value that the other sites use.")
        return columns

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        try:
            return name and zoneinfo.ZoneInfo(name).key
        except (LookupError, ValueError, OSError):
            raise ValueError(f"'{name}' is unknown. Write it as in Europe/Berlin.") from None

    @field_validator("missing", mode="before")
    @classmethod
    def _for_every_column(cls, markers: Any) -> Any:
        return {EVERY_COLUMN: markers} if isinstance(markers, list | str | int | float) else markers

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            if name is not None:
                "a".encode(codecs.lookup(name).name)
        except LookupError:
            raise ValueError(f"'{name}' is unknown. Try utf-8, cp1250 or shift-jis.") from None
        return name


class WindowSettings(Section):
    length: Annotated[int, Field(ge=2, le=1_000_000)] | None = None
    step: Count | None = None
    horizon: Annotated[
        Horizon
        | Annotated[list[Annotated[Horizon, Field(ge=1)]], Field(min_length=1, max_length=100)],
        one_of("a number of rows, or up to 100 of them above 0, as in [1, 6, 24]"),
    ] = 0
    season: Count | None = None
    max_gap: Positive | None = None
    interval: Positive | None = None

    @property
    def horizons(self) -> list[int]:
        return sorted({*self.horizon}) if isinstance(self.horizon, list) else [self.horizon]

    @property
    def span(self) -> int:
        """Return the rows from a window's first to its farthest label."""
        return (self.length or 1) + self.horizons[-1]

    @property
    def stride(self) -> int:
        return self.step or max(1, (self.length or 1) // 2)

    @property
    def overlap(self) -> int:
        """Return the most windows that one row can be in."""
        return math.ceil((self.length or 1) / self.stride)


class PartitionSettings(Section):
    clients: Annotated[int, Field(ge=1, le=limits.CLIENTS)] | None = None
    method: Literal["iid", "dirichlet"] = "iid"
    alpha: Positive = 0.5


class TextSettings(Section):
    buckets: Annotated[int, Field(ge=2, le=limits.INPUTS)] = 4096
    model: Name | None = None
    revision: Name | None = None


class ImageSettings(Section):
    size: Annotated[int, Field(ge=4, le=512)] = 32
    model: Name | None = None
    revision: Name | None = None


class ShortcutSettings(Section):
    name: Name
    train: Annotated[list[Share], Field(min_length=1)] = [0.8, 0.9]
    test: Share = 0.1


class DataSettings(ReadSettings):
    dataset: Literal["watch"] | None = None
    train: Names = []
    test: Names = []
    label: Name = "label"
    task: TaskName | None = None
    duration: Name | None = None
    survival_times: Annotated[
        list[Positive], BeforeValidator(lambda times: times if isinstance(times, list) else [times])
    ] = []
    classes: Annotated[Names, Field(max_length=limits.CLASSES)] = []
    positive: Name | None = None
    match_case: bool = False

    filter: Names = []
    weight: Name | None = None

    client: Name | None = None
    partition: PartitionSettings = PartitionSettings()
    test_clients: Names = []
    skip_clients: Names = []
    sites: dict[Name, ReadSettings] = {}
    allow_shift: Names = []

    group: Names = []
    time: Annotated[Names, Field(max_length=6)] = []
    split: Literal["auto", "random"] = "auto"
    validation_share: BelowOne = 0.1
    test_share: BelowOne = 0.2

    features: Names = []
    ignore: Names = []
    types: dict[str, ColumnType] = {}
    scaling: Literal["robust", "standard"] = "robust"
    min_count: Count = 5
    text: TextSettings = TextSettings()
    image: ImageSettings = ImageSettings()

    summaries: Literal["basic", "rich"] = "basic"
    recording: Names = []
    window: WindowSettings = WindowSettings()
    case: Names = []
    prefix: Count | None = None
    derive: Literal["ever", "next", "remaining-time"] | None = None
    keep_decided: bool = False

    inject: list[ShortcutSettings] = []
    inject_layout: Literal["per-client", "mixed"] = "per-client"
    label_noise: BelowOne = 0.0

    _by_cell: bool = False

    @property
    def by_cell(self) -> bool:
        """Tell whether no row may affect how another is read, as under differential privacy."""
        return self._by_cell

    def read_by_cell(self) -> Self:
        (copy := self.model_copy())._by_cell = True
        return copy

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_the_source(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if given.get("dataset") and isinstance(window := given.get("window", {}), dict):
            explicit = {key: value for key, value in window.items() if value is not None}
            # Public data has no rare value to protect.
            return {"min-count": 1} | given | {"window": WATCH_WINDOW | explicit}
        return _with_derived_label(_with_xes_defaults(given))

    @model_validator(mode="after")
    def _check_consistent(self) -> Self:
        windows = self.window.length is not None
        problems = {
            "say where the rows are, as in 'train: sites/*.csv'.": not (self.dataset or self.train),
            "give train or dataset, not both.": self.dataset and self.train,
            "give client or partition, not both.": self.client and self.partition.clients,
            "partition needs its number of clients, as in 'partition: {clients: 10}'.": (
                not self.partition.clients and self.partition != PartitionSettings()
            ),
            "window.interval needs time, the column that gives each reading's time.": (
                self.window.interval and not self.time
            ),
            "window needs a length, in rows.": not windows and self.window != WindowSettings(),
            "recording needs window.length. To classify whole recordings, use case.": (
                self.recording and not windows
            ),
            "give case for whole traces, or recording for windows, not both.": (
                self.case and windows
            ),
            "classes lists one class twice. If spelling tells them apart, set match-case.": (
                len({value_key(name, self.match_case, True) for name in self.classes})
                < len(self.classes)
            ),
            "give label-noise or match-case, not both.": self.label_noise and self.match_case,
            "prefix needs case, the column that names each trace.": self.prefix and not self.case,
            "validation-share and test-share must leave some rows for training.": (
                self.validation_share + self.test_share >= 1
            ),
        }
        for problem, present in (problems | self._task_problems()).items():
            if present:
                raise ValueError(problem)
        if self.dataset and (unused := self._keys_for_files()):
            raise ValueError(f"{unused[0]} is for your own files. Name them with data.train.")
        return self

    def _task_problems(self) -> dict[str, object]:
        task, window = self.given_task, self.window
        derived = {None: task, "remaining-time": "regression"}.get(self.derive, "classification")
        return {
            "survival needs duration, the column with each row's time to the event or to the end "
            "of its follow-up.": task == "survival" and not self.duration,
            f"duration is for survival, not {task}.": self.duration and task != "survival",
            "survival-times needs duration.": self.survival_times and not self.duration,
            "survival takes no window.horizon. Use survival-times.": self.duration
            and window.horizon,
            "window.season needs window.horizon.": window.season and not window.horizon,
            "derive needs case, the column that names each trace.": self.derive and not self.case,
            "remaining-time needs time, the column that gives each event's time.": (
                self.derive == "remaining-time" and not self.time
            ),
            f"derive: {self.derive} is {derived}, not {task}.": derived != task,
            "inject is not for the remaining time.": self.inject
            and self.derive == "remaining-time",
            "keep-decided is for derive: ever.": self.keep_decided and self.derive != "ever",
            f"classes, positive and label-noise are not for {task}.": (
                task != "classification" and (self.classes or self.positive or self.label_noise)
            ),
        }

    @property
    def given_task(self) -> TaskName | None:
        """Return the task if the settings decide it, and None if the labels must."""
        if self.task or self.duration:
            return self.task or "survival"
        if self.derive == "remaining-time":
            return "regression"
        if self.derive or self.dataset or self.classes or self.positive or self.label_noise:
            return "classification"
        declared = setting_for(self.label, self.types, None)
        return "classification" if declared in ("category", "text", "boolean") else None

    @property
    def goal(self) -> str:
        """Say what is predicted."""
        derived = {
            "ever": f"whether {self.label} ever holds",
            "next": f"the next {self.label}",
            "remaining-time": "the remaining time",
        }
        plain = f"the time to {self.label}" if self.duration else self.label
        return derived[self.derive] if self.derive else plain

    def _keys_for_files(self) -> list[str]:
        shared = {"dataset", "test-clients", "skip-clients", "window", "inject", "min-count"}
        shared |= {"inject-layout", "label-noise"}
        shared |= {"task"} if self.task == "classification" else set()
        changed = self.model_dump(exclude_defaults=True)
        window = [f"window.{key}" for key in changed.get("window", {}) if key not in WATCH_WINDOW]
        return [key for key in changed if key not in shared] + window

    @property
    def noun(self) -> str:
        """Return the word for one example."""
        if self.derive:
            return "example"
        return "window" if self.window.length else "trace" if self.case else "row"

    def reading_at(self, site: str | None) -> ReadSettings:
        """Return how to parse one site's files: its own settings override those for all sites."""
        values = self.model_dump(include=set(ReadSettings.model_fields))
        overrides = self.sites.get(site or "", ReadSettings())
        for key, value in overrides.model_dump(exclude_defaults=True).items():
            values[key] = values[key] | value if isinstance(value, dict) else value
        return ReadSettings.model_validate(values)


def _with_xes_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """Default `case` and `time` to the standard attributes, if the files are XES logs."""
    train = given.get("train")
    first = train[0] if isinstance(train, list) and train else train
    is_xes = isinstance(first, str) and ".xes" in first.lower().rpartition("/")[2]
    return {"case": [XES_CASE], "time": [XES_TIME]} | given if is_xes else given


def _with_derived_label(given: dict[str, Any]) -> dict[str, Any]:
    """Default the label of an event log to the column that it is derived from."""
    derive, time = given.get("derive"), given.get("time")
    if derive == "remaining-time" and time:
        return given | {"label": time[0] if isinstance(time, list) else time}
    return {"label": XES_ACTIVITY} | given if derive == "next" else given
