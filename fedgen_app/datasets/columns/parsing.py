"""The sites agree from their profiles how to turn each column's cells into values."""

from pydantic import BaseModel, ConfigDict


class Parsing(BaseModel):
    """These options say how a column is read. One that has none is read strictly, as it stands."""

    model_config = ConfigDict(frozen=True)

    lenient: bool = False  # a word among numbers, dates or booleans is missing, and no error
    by_cell: bool = False  # no cell affects how another is read
    codes: bool = False  # its numbers may be codes, and so are categories too
    finds_sentinels: bool = True
    odd_sentinels: bool = False  # training had one that is no customary value, so any may be one
    sentinels: tuple[float, ...] = ()  # that several training sites use for a missing value
    unit: str = ""  # that follows the numbers, such as % or kg
    magnitude: float | None = None  # the decimal logarithm of a typical number
    keep_zeros: bool = False  # 042 and 0042 are different codes
    pivot_year: int | None = None  # the last year that two digits can mean
    length: int | None = None  # of a vector
    intensities: tuple[float, float] | None = None  # black and white, in images deeper than 8 bits
    revision: str | None = None  # of the pretrained encoder


AS_WRITTEN = Parsing(finds_sentinels=False)
BY_CELL = Parsing(by_cell=True, lenient=True, finds_sentinels=False)
LENIENT = Parsing(lenient=True, finds_sentinels=False)
