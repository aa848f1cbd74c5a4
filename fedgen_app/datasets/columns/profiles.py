"""A site profiles each column before any is typed. A profile holds no cell of a row."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, FiniteFloat, NonNegativeInt

from fedgen_app.datasets.columns.label_kinds import LabelKind
from fedgen_app.datasets.features.packed import interned
from fedgen_app.datasets.questions import Question

# What most of a column's cells are.
Content = Literal[
    "empty",
    "number",
    "date",
    "boolean",
    "category",
    "text",
    "list",
    "vector",
    "tokens",
    "image",
    "unreadable",
]
Trait = Literal[
    "whole",  # its numbers have no fractions
    "binary",  # they are all 0 or 1
    "few",  # it has at most 20 different values
    "many",  # it has at least 8, and none fills a third of the rows
    "gappy",  # most of its cells are empty
    "ditto",  # and the filled ones begin blocks of rows, as merged cells do in a CSV file
    "odd-sentinel",  # it has a sentinel that is no customary one, and so stays at the site
    "unique",  # hardly any value comes twice
    "repeated",  # the average value comes twice or more
    "sparse",  # its numbers repeat, and leave most of their range unused
    "scattered",  # and they have fractions, and lie far apart at uneven distances
    "flat",  # it has a dozen or two of whole numbers, which are about equally common
    "consecutive",  # its numbers, or those within its words, count up without gaps
    "counter",  # and they begin at 0 or 1, with one row for each
    "serial",  # its numbers have eight digits or more and all begin alike, or ten digits each
    "increasing",  # each row's number is above the one before
    "contiguous",  # the rows of each value follow one another
    "padded",  # some numbers have leading zeros
    "keep-zeros",  # and those zeros tell codes apart
    "lettered",  # some of its numbers begin with a letter, as V57 does
    "words",  # a few different words stand among its numbers
    "numbers",  # numbers stand among its words
    "digits",  # most of its words hold a digit
    "contact",  # its words are street or e-mail addresses, or telephone numbers
    "proper-names",  # its values are two or three capitalised words
    "rare-names",  # they are a hundred capitalised words or more, and most cells hold a rare one
    "short-years",  # its dates have years of two digits
    "hindsight",  # in an event log, it seems to be filled in after the events that carry it
]


@dataclass(frozen=True, slots=True)
class ColumnProfile:
    """A profile describes one column of one file, too coarsely to reveal any row."""

    name: str
    content: Content = "empty"
    traits: frozenset[Trait] = frozenset()
    varies: bool = False  # within a recording or a case
    sentinels: tuple[float, ...] = ()  # only customary ones, such as -9999, and 0
    unit: str = ""
    magnitude: float | None = None  # of a typical number, to half a power of ten
    span: tuple[float, float] | None = None  # in decades for dates, in levels for deep images
    length: int | None = None  # of lists that all have the same


class ColumnReport(BaseModel, frozen=True):
    """The report is a training site's first reply, with a profile of each column."""

    profiles: list[Annotated[ColumnProfile, AfterValidator(interned)]] = []
    label_keeps_zeros: bool = False
    label_kind: LabelKind = "classes"
    label: ColumnProfile | None = None  # of a label or a duration that may be a quantity
    label_median: FiniteFloat | None = None  # only if shortcuts are to be injected
    has_dates: bool = False  # whether a forecast's times are dates
    season: NonNegativeInt = 0  # the readings in a day, a week or a year of those
    learnt_period: tuple[FiniteFloat, FiniteFloat] | None = None  # of those, rounded
    revisions: dict[str, str] = {}  # of the pretrained encoders, by `text` and `image`
    questions: list[Question] = []
    sealed_key: str = ""  # for hashing identifiers, from the one site that was asked for it
