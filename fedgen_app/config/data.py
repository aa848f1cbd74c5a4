"""The `data` section says where the rows are, how to read them, and how they become examples."""

import codecs
import math
import zoneinfo
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from fedgen_app.common import limits
from fedgen_app.common.normalize import setting_for, value_key
from fedgen_app.config.section import BelowOne, Count, Positive, Section, Share, one_of, setting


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
MAX_SUBGROUPS, MAX_SUBGROUP_VALUES = 10, 20  # entries of `subgroups`, and the values of one
WATCH_WINDOW = {"length": 100, "step": 50}


class ReadSettings(Section):
    """These settings say how to parse a file. Any that is unset is inferred from the file."""

    header: bool | None = setting(
        None, "`false` if files have none; `true`, with `columns`, replaces theirs"
    )
    columns: Names = setting([], "Names for the columns of files without a header")
    rename: dict[str, Name] = setting({}, "New names by old. Other settings use the new ones.")
    missing: dict[str, Names] = setting(
        {}, "More values that mean missing: a list, or lists by column"
    )
    decimal: Literal["point", "comma"] | None = setting(None, "`point` or `comma`")
    date_order: Literal["dmy", "mdy", "ymd"] | None = setting(None, "`dmy`, `mdy` or `ymd`")
    encoding: str | None = setting(None, "Such as `cp1250`, for files without a byte-order mark")
    sheet: str | None = setting(None, "The sheet of a workbook")
    skip_rows: list[Count | Annotated[str, Field(min_length=1)]] = setting(
        [], "Rows to leave out, by number or first words. A model keeps only the words."
    )
    time_zone: str | None = setting(None, "Such as `Europe/Berlin`, for times without an offset")
    pivot_year: Annotated[int, Field(ge=1900, le=2200)] | None = setting(
        None, "The last year that two digits can mean"
    )
    fill_down: Names = setting([], "Columns whose empty cells repeat the value above")
    recode: dict[str, dict[str, Name | None]] = setting(
        {}, "By column: new values by old. `null` is missing."
    )
    factors: dict[str, float] = setting({}, "By column: a multiplier")
    offsets: dict[str, float] = setting({}, "By column: what is then added")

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
    length: Annotated[int, Field(ge=2, le=1_000_000)] | None = setting(
        None, "Rows in a [window](tasks.md#windows); 100 for `watch`"
    )
    step: Count | None = setting(
        None, "Rows between windows; half the length, or less with a horizon"
    )
    horizon: Annotated[
        Horizon
        | Annotated[list[Annotated[Horizon, Field(ge=1)]], Field(min_length=1, max_length=100)],
        one_of("a number of rows, or up to 100 of them above 0, as in [1, 6, 24]"),
    ] = setting(0, "Rows from a window's last to its label. A quantity may have a list.")
    season: Count | None = setting(
        None, "Rows in a season; else the shortest of a day, week or year to hold several"
    )
    max_gap: Positive | None = setting(
        None, "The longest step that a window spans, in seconds or a numeric time's unit"
    )
    interval: Positive | None = setting(
        None, "The time between a window's readings, for sites that sample faster"
    )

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
    clients: Annotated[int, Field(ge=1, le=limits.CLIENTS)] | None = setting(
        None, "How many clients to make up"
    )
    method: Literal["iid", "dirichlet"] = setting("iid", "Or `dirichlet`, for skewed classes")
    alpha: Positive = setting(0.5, "The Dirichlet concentration; lower is more skewed")


class TextSettings(Section):
    buckets: Annotated[int, Field(ge=2, le=limits.INPUTS)] = setting(
        4096, "Inputs of a hashed bag of words"
    )
    model: Name | None = setting(None, "A sentence-embedding model, in place of that")
    revision: Name | None = setting(None, "Its branch, tag or commit")


class ImageSettings(Section):
    size: Annotated[int, Field(ge=4, le=512)] = setting(32, "The side that images are resized to")
    model: Name | None = setting(None, "A pretrained backbone, in place of the small CNN")
    revision: Name | None = setting(None, "Its branch, tag or commit")


class ShortcutSettings(Section):
    name: Name = Field(description="The new feature's name")
    train: Annotated[list[Share], Field(min_length=1)] = setting(
        [0.8, 0.9], "How often it agrees with the label, dealt to clients in turn"
    )
    test: Share = setting(0.1, "How often it agrees at unseen sites")


class DataSettings(ReadSettings):
    dataset: Literal["watch"] | None = setting(None, "`watch`, in place of files")
    train: Names = setting([], "The training sites' [files](own-data.md#files)")
    test: Names = setting([], "Files of unseen sites")
    label: Name = setting(
        "label", "A column, or a [comparison](own-data.md#labels) such as `num > 0`"
    )
    task: TaskName | None = setting(
        None, "`classification`, `regression` or `survival`; else [inferred](tasks.md)"
    )
    duration: Name | None = setting(
        None, "For survival: the column with the time to the event or to censoring"
    )
    survival_times: Annotated[
        list[Positive], BeforeValidator(lambda times: times if isinstance(times, list) else [times])
    ] = setting([], "When `predict` gives survival; else near the quartiles of follow-up")
    classes: Annotated[Names, Field(max_length=limits.CLASSES)] = setting(
        [], "Every class, in order. Rows of any other are not trained on."
    )
    positive: Name | None = setting(
        None, "Of two classes; else the one that says yes, or the rarer"
    )
    match_case: bool = setting(
        False, "Whether `a` and `A`, or `1.1` and `1.10`, are different values"
    )

    filter: Names = setting([], "[Comparisons](own-data.md#labels) that a row must meet")
    weight: Name | None = setting(None, "A column of row weights")
    subgroups: Annotated[Names, Field(max_length=MAX_SUBGROUPS)] = setting(
        [], "Columns or comparisons by which the model card splits the test scores"
    )

    client: Name | None = setting(None, "A column that names each row's site")
    partition: PartitionSettings = PartitionSettings()
    test_clients: Names = setting([], "Clients held out as unseen sites")
    skip_clients: Names = setting([], "Clients that take no part")
    sites: dict[Name, ReadSettings] = setting(
        {}, "By site: [its own names, units and codes](own-data.md#sites-that-differ)"
    )
    allow_shift: Names = setting(
        [], "Columns that really differ between sites, and so raise no question"
    )

    group: Names = setting([], "Columns whose rows stay in one split, such as a patient's number")
    time: Annotated[Names, Field(max_length=6)] = setting(
        [], "The columns that give each row's time"
    )
    split: Literal["auto", "random"] = setting(
        "auto", "Or `random`, which does not look for [dependent rows](own-data.md#splits)"
    )
    validation_share: BelowOne = setting(0.1, "Of a training client's rows")
    test_share: BelowOne = setting(0.2, "Of a training client's rows")

    features: Names = setting([], "The only columns to learn from; if empty, all")
    ignore: Names = setting([], "Columns to leave out")
    types: dict[str, ColumnType] = setting(
        {}, "[Types](own-data.md#columns) by column, in place of those inferred"
    )
    scaling: Literal["robust", "standard"] = setting(
        "robust", "Or `standard`: every value's mean and deviation, clipped at 100 deviations"
    )
    min_count: Count = setting(
        5, "People who must share a value before it leaves a site; at least `min-cell`"
    )
    text: TextSettings = TextSettings()
    image: ImageSettings = ImageSettings()

    summaries: Literal["basic", "rich"] = setting(
        "basic", "Or `rich`, which adds rhythm and shape to a signal's summaries"
    )
    recording: Names = setting([], "Columns that name each unbroken series")
    window: WindowSettings = WindowSettings()
    case: Names = setting([], "Columns that name each [trace](tasks.md#event-logs)")
    prefix: Count | None = setting(
        None, "How many of a trace's first events the model sees; else all"
    )
    derive: Literal["ever", "next", "remaining-time"] | None = setting(
        None, "`ever`, `next` or `remaining-time`"
    )
    keep_decided: bool = setting(False, "Whether `ever` keeps prefixes whose outcome is known")

    inject: list[ShortcutSettings] = setting(
        [], "Shortcuts to inject: a list, each with the next three keys"
    )
    inject_layout: Literal["per-client", "mixed"] = setting(
        "per-client", "Or `mixed`: every client has all the training rates"
    )
    label_noise: BelowOne = setting(0.0, "Share of all rows whose label becomes another class")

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
