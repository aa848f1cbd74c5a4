"""Profile a column: find what its cells hold, and the traits from which its type is decided."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgen_app.common import normalize
from fedgen_app.common.arrays import Indices, Numbers
from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.cells import lists, sentinels
from fedgen_app.datasets.cells.column import Column
from fedgen_app.datasets.cells.dates import from_calendar, from_epoch, read_date_column
from fedgen_app.datasets.cells.measurements import PERCENT, read_measurements
from fedgen_app.datasets.cells.numbers import read_numbers
from fedgen_app.datasets.columns.profiles import ColumnProfile, Content, Trait
from fedgen_app.datasets.features.summaries import are_series
from fedgen_app.datasets.files.locate import IMAGES
from fedgen_app.datasets.table import DAY

TEXTS_SAMPLED, LISTS_SAMPLED = 100, 500
FEW, MANY, MIN_COUNTER_VALUES = 20, 8, 10
MAX_FLAT_VALUES, MIN_NAMES = 32, 100
YEAR = 365.2425 * DAY
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")  # scripts without word spaces
_LETTERED = re.compile(r"[A-Za-z]{1,2}[\d.]{2,}|[\d.]+[A-Za-z][\dA-Za-z.]{0,3}")
_CONTACT = re.compile(
    r"\S+@\S+\.\w+|\+\d[\d ()./-]{7,}|\(?0?\d{3,4}\)?[ /-]\d{2,4}[ -]\d{4}"
    r"|\d{1,5}\w?,? (\S+ ){1,3}(road|rd|street|st|avenue|ave|lane|drive|way|close|blvd)\b.{0,40}"
    r"|\S{2,30}( \S+)? ?(straße|strasse|str\.|weg|platz|gasse|allee|straat) \d.{0,40}",
    re.IGNORECASE,
)
_MAY_BE_NUMBER = re.compile(r"^([\d<>≤≥+(,$€£=-]|[A-Z]{3} |PT?\d)|\.")
_NAMED_AS_TIME = re.compile(r"time|date|epoch|\b(t|ts|at)\b")
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_MAY_BE_DATE = re.compile(r"^\d.*([-/., :T年]|[A-Za-z]{3})\d|[A-Za-z]{3}(.*\d.*[-/., ]\d| ?\d{4})")
_DIGITS = re.compile(r"\d{1,15}")
_IMAGE_MAGIC = (b"\x89PNG", b"\xff\xd8", b"GIF8", b"BM", b"II*", b"MM\0", b"RIFF", b"P5", b"P6")

Traits = dict[Trait, Any]  # maps each trait to whether it holds


def profile_column(column: Column, rows: Indices | slice, min_count: int) -> ColumnProfile:
    """Profile those `rows` of a column. Nothing in them is an error at this stage."""
    if column.is_numeric:
        return _profile_numbers(column, column.plain_numbers()[rows], {}, min_count)
    dtype, indices = column.cells.type, np.arange(len(column.sheet))[rows]
    present = indices[column.cells.is_valid().to_numpy()[indices]]
    if not len(present):
        return ColumnProfile(column.name)
    if column.is_timestamp:
        return _profile_dates(column, column.dates(in_utc=False)[rows], False, min_count)
    if lists.is_list_type(dtype):
        has_text = dtype.value_type in (pa.string(), pa.large_string())
        return ColumnProfile(column.name, "tokens") if has_text else _profile_lists(column, present)
    if dtype in (pa.binary(), pa.large_binary()):
        head = column.cells.take(present[:9]).to_pylist()
        is_image = any(each.startswith(_IMAGE_MAGIC) for each in head)
        return ColumnProfile(column.name, "image" if is_image else "unreadable")
    if not pa.types.is_string(dtype):
        return ColumnProfile(column.name, "unreadable")
    texts, codes = column.distinct
    counts = np.bincount(codes[rows], minlength=len(texts))
    kept = (counts > 0) & ~column.are_missing(texts, normalize.MISSING_AMONG_NUMBERS)
    if not kept.any():
        return ColumnProfile(column.name)
    present = indices[kept[codes[rows]]]
    codes = (np.cumsum(kept) - 1)[codes[present]]
    found = _profile_texts(column, texts.filter(kept), counts[kept], codes, present, min_count)
    if 2 * len(present) > len(indices):
        return found
    # Cells that are filled at random leave gaps that vary about as much as their mean.
    gaps = np.diff(present)
    is_ditto = (
        present[0] == 0
        and len(gaps) >= MANY
        and gaps.std() < 0.65 * gaps.mean() * min(1, len(gaps) / 20) * (1 - 1 / gaps.mean()) ** 0.5
    )
    traits: set[Trait] = {"gappy", "ditto"} if is_ditto else {"gappy"}
    return replace(found, traits=found.traits | traits)


def holds_dates(column: Column) -> bool:
    """Tell whether a time column holds dates, and not a count of seconds or steps."""
    return profile_column(column, slice(None), 1).content in ("date", "category", "text")


def _profile_texts(
    column: Column, texts: pa.Array, counts: Indices, codes: Indices, rows: Indices, min_count: int
) -> ColumnProfile:
    """Profile distinct `texts`. `codes` gives each of the `rows` its text; `counts` counts them."""
    sampled = np.arange(0, len(texts), math.ceil(len(texts) / TEXTS_SAMPLED))
    sample: list[str] = texts.take(sampled).to_pylist()
    if all(text.lower().endswith(IMAGES) for text in sample):
        return ColumnProfile(column.name, "image")
    if lists.are_lists(sample):
        items = [item for text in sample[:20] for item in lists.split_list(text)]
        if 2 * read_numbers(pa.array(items, pa.string())).is_number.sum() >= len(items):
            return _profile_lists(column, rows)
        return ColumnProfile(column.name, "tokens")
    with_digits = sum(map(bool, map(_DIGITS.search, sample)))
    traits: Traits = _repetition_traits(counts, codes)
    is_iso = all(map(_ISO_DAY.match, sample))
    if 2 * sum(map(bool, map(_CONTACT.fullmatch, sample))) > len(sample):
        return _profile(column, "category", traits | {"contact": True, "digits": True})
    if with_digits and not is_iso and any(map(_MAY_BE_NUMBER.search, sample)):
        if (found := _profile_numeric_texts(column, texts, counts, codes, min_count)) is not None:
            return found
        traits["numbers"] = read_numbers(pa.array(sample)).is_number.any()
    if len(texts) <= FEW and _are_booleans(sample, counts):
        return ColumnProfile(column.name, "boolean")
    if is_iso or any(map(_MAY_BE_DATE.search, sample)):
        pivot = column.reading.pivot_year or datetime.now(UTC).year
        dates = read_date_column(pa.array(sample), pivot)
        # A spreadsheet's serial numbers count as dates only beside some that are written as dates.
        are_written = is_iso or (dates.is_date & ~read_numbers(pa.array(sample)).is_number).any()
        if are_written and 2 * counts[sampled][dates.is_date].sum() >= counts[sampled].sum():
            two_digit = not (column.reading.pivot_year or re.search(r"\d{4}", " ".join(sample)))
            order = column.reading.date_order or dates.best_orders()[0]
            values = np.repeat(dates.by_order[order], counts[sampled])
            return _profile_dates(column, values, two_digit, min_count)
    words = np.mean([len(text.split()) + len(_UNSPACED.findall(text)) / 2 for text in sample])
    repeats = counts.sum() / len(texts)
    if (words >= 3 and repeats < 3) or (words >= 6 and len(texts) > FEW):
        return ColumnProfile(column.name, "text")
    if 2 * with_digits > len(sample):
        traits["digits"] = True
        if not traits["unique"]:
            runs = map(_DIGITS.findall, texts.to_pylist())
            numbers = np.unique([int(each[-1]) for each in runs if each])
            traits["consecutive"] = len(numbers) > 2 and _are_consecutive(numbers)
        traits["keep-zeros"] = traits.get("numbers") and normalize.zeros_matter(texts.to_pylist())
    traits["proper-names"] = 5 * sum(map(_is_proper_name, sample)) > 4 * len(sample)
    if len(texts) >= MIN_NAMES and 2 * counts[counts < min_count].sum() > counts.sum():
        are_names = sum(each[:1].isupper() and not _DIGITS.search(each) for each in sample)
        traits["rare-names"] = 5 * are_names > 4 * len(sample)
    return _profile(column, "category", traits)


def _profile_numeric_texts(
    column: Column, texts: pa.Array, counts: Indices, codes: Indices, min_count: int
) -> ColumnProfile | None:
    """Return None unless the texts are numbers, with at most some words among them."""
    measured = read_measurements(texts)
    is_number, values = measured.parsed.is_number, measured.parsed.with_mark(column.reading.decimal)
    numbers, words = int(is_number.sum()), texts.filter(~is_number)[:TEXTS_SAMPLED].to_pylist()
    if not numbers:
        return None
    lettered = 2 * sum(map(bool, map(_LETTERED.fullmatch, words))) > len(words)
    # So `0, 1, 2, 3+` and `10 mg, 20 mg` are categories, and a stray word among few numbers is not.
    irregular = ~is_number | measured.censored | (measured.unit not in ("", PERCENT))
    if numbers <= FEW and counts[irregular].sum() > max(1, counts.sum() / 100):
        return None
    has_other_unit = bool(measured.unit) and all(each[0].isdigit() for each in words)
    if numbers < len(texts) - numbers > FEW and not (has_other_unit and 3 * numbers > len(texts)):
        return None
    if measured.unit == PERCENT and not measured.in_percent[is_number].all():
        values = np.where(measured.in_percent, values, np.nan)  # the others may be on 0-100
    number_texts = texts.filter(is_number)
    padded = bool(pc.any(pc.match_substring_regex(number_texts, r"^0\d")).as_py())
    traits: Traits = {
        "padded": padded,
        "keep-zeros": padded and normalize.zeros_matter(number_texts.to_pylist()),
        "lettered": lettered and not measured.unit,
        "words": 0 < len(texts) - numbers <= FEW,
    }
    profile = _profile_numbers(column, values[codes], traits, min_count)
    if len(texts) == len(codes) >= MIN_COUNTER_VALUES and np.nanmin(np.abs(values)) >= 1e15:
        return _profile(column, "category", {"unique": True, "many": True})  # too long to measure
    return replace(profile, unit=measured.unit if counts[is_number].sum() >= min_count else "")


def _profile_numbers(
    column: Column, values: Numbers, traits: Traits, min_count: int
) -> ColumnProfile:
    distinct, counts = sentinels.distinct_values(values)
    found = sentinels.find_sentinels(distinct, counts) if column.has_sentinels else []
    column.cache_sentinels(found, len(values))
    if found:
        kept = ~np.isin(distinct, found)
        distinct, counts = distinct[kept], counts[kept]
    common = tuple(each for each in found if sentinels.is_common_number(each) or not each)
    traits = traits | {"odd-sentinel": len(common) < len(found)}
    common = tuple(filter(math.isfinite, common))  # which JSON can hold
    if not len(distinct):
        return ColumnProfile(column.name, sentinels=common)
    size, middle = len(distinct), float(distinct[len(distinct) // 2])
    whole = middle.is_integer() and bool((distinct == np.floor(distinct)).all())
    if whole and size >= MANY and 19_000_101 <= distinct[0] <= distinct[-1] <= 20_991_231:
        days = from_calendar([values // 10_000, values // 100 % 100, values % 100])
        if np.isfinite(days).sum() >= 0.99 * counts.sum():
            return _profile_dates(column, days, False, min_count)
    may_be_epoch = size >= MANY and _NAMED_AS_TIME.search(normalize.column_key(column.name))
    if may_be_epoch and (seconds := from_epoch(values)) is not None:
        return _profile_dates(column, seconds, False, min_count)
    if whole or 2 * size <= len(values) or traits.get("padded"):
        present = values[~np.isnan(values)]
        traits |= _repetition_traits(counts, present)
        traits["gappy"] = 2 * len(present) < len(values)
        # A table that is sorted by a measurement has equal ones side by side too.
        traits["contiguous"] &= whole or not (np.diff(present) >= 0).all()
        traits["sparse"] = traits["repeated"] and size >= MANY and _is_sparse(distinct)
        if traits["sparse"] and not whole:
            lower, median, upper = np.quantile(np.diff(distinct), [0.25, 0.5, 0.75])
            traits["scattered"] = median >= 2 and upper > 2.5 * lower
    if whole:
        traits["whole"] = True
        traits["binary"] = distinct[0] >= 0 and distinct[-1] <= 1
        traits["consecutive"] = size > 2 and _are_consecutive(distinct)
        if MANY <= size <= MAX_FLAT_VALUES:  # a score's rare values would only be overfitted
            ends, mean = min(counts[0], counts[-1]), counts.mean()
            traits["flat"] = ends >= max(min_count, mean / 3) and counts.max() < 2 * mean
        is_narrow = distinct[0] > max(1e7, 100 * (distinct[-1] - distinct[0]))
        is_serial = is_narrow or 1e9 <= distinct[0] <= distinct[-1] < 1e10
        traits["serial"] = is_serial and from_epoch(distinct) is None
        traits["counter"] = distinct[0] <= 1 and traits["unique"]
        traits["increasing"] = size == len(values) and (np.diff(values) > 0).all()
    magnitude = None
    if size >= min_count:
        quartiles = distinct[size // 4], middle, distinct[size * 3 // 4]
        typical = sorted(map(abs, quartiles))[1] * abs(column.factor)
        magnitude = round(2 * math.log10(typical)) / 2 if 0 < typical < math.inf else None
    return _profile(column, "number", traits, sentinels=common, magnitude=magnitude)


def _profile_dates(
    column: Column, values: Numbers, two_digit: bool, min_count: int
) -> ColumnProfile:
    distinct, counts = sentinels.distinct_values(values)
    is_common = sentinels.is_common_date
    found = sentinels.find_sentinels(distinct, counts, is_common) if column.has_sentinels else []
    years = np.sort(1970 + values[np.isfinite(values) & ~np.isin(values, found)] // YEAR)
    span = None
    if len(years) >= 2 * min_count and np.abs(distinct).max() > DAY:  # else a time of day
        years = _in_one_century(years) if two_digit else years
        span = float(years[min_count - 1] // 10 * 10), float(years[-min_count] // 10 * 10 + 10)
    common = tuple(filter(is_common, found))
    traits: Traits = {"short-years": two_digit, "odd-sentinel": len(common) < len(found)}
    return _profile(column, "date", traits, sentinels=common, span=span)


def _in_one_century(years: Numbers) -> Numbers:
    """Place two-digit years side by side, with most of them before today or shortly after."""
    today, distinct = datetime.now(UTC).year, np.unique(years)
    gaps = np.diff(distinct, append=distinct[0] + 100)
    if gaps.max() <= 5:
        return years
    joined = np.sort(np.where(years <= distinct[gaps.argmax()], years + 100, years))
    return joined - 100 * (np.median(joined) > today + 15)


def _profile_lists(column: Column, rows: Indices) -> ColumnProfile:
    with suppress(FedGenError):  # the same error stops the run once the column is read
        cells = lists.read_number_lists(column)[rows]
        if len(lengths := np.unique(cells.lengths[cells.lengths > 0])) == 1:
            matrix = cells[:: max(1, len(rows) // LISTS_SAMPLED)].last(lengths[0], np.nan)
            content: Content = "list" if are_series(matrix) else "vector"
            return ColumnProfile(column.name, content, length=int(lengths[0]))
    return ColumnProfile(column.name, "list")


def _repetition_traits(counts: Indices, in_row_order: NDArray[Any]) -> Traits:
    size, cells = len(counts), int(counts.sum())
    runs = 1 + np.count_nonzero(in_row_order[1:] != in_row_order[:-1])
    return {
        "few": size <= FEW,
        "many": size >= MANY and 3 * counts.max() < cells,
        "unique": size >= MIN_COUNTER_VALUES and cells < 1.1 * size,
        "repeated": cells >= 2 * size,
        "contiguous": 2 < runs <= min(1.2 * size, cells / 1.5),
    }


def _are_consecutive(distinct: NDArray[Any]) -> bool:
    return bool(distinct[-1] - distinct[0] < 1.05 * len(distinct))


def _is_sparse(distinct: Numbers) -> bool:
    """Tell whether numbers are codes, and not a quantity that fills a regular grid."""
    steps = np.sort(distinct[1:] - distinct[:-1])
    typical = steps[len(steps) // 2]
    if typical <= 1.5 * steps[0] or steps[-1] > 1e18:
        return False
    scale = 1000 if steps[-1] < 1e12 else 1
    grid = np.gcd.reduce((steps * scale).round().astype(np.int64)) / scale
    return bool(grid and typical > 3.5 * grid)


def _are_booleans(texts: list[str], counts: Indices) -> bool:
    """Tell whether the texts mean yes or no, but for a rare value such as U for unknown."""
    keys = np.array([*map(normalize.value_key, texts)], dtype=object)
    known = np.array([key in normalize.BOOLEANS for key in keys])
    if counts[~known].sum() > counts.sum() / 100:
        return False
    # F and N both say no, so together they are letters and not answers.
    return normalize.is_boolean_pair(keys[known]) or (len(set(keys)) == 1 and bool(known.all()))


def _is_proper_name(text: str) -> bool:
    words = text.replace(",", " ").split()
    return 2 <= len(words) <= 3 and all(each[0].isupper() for each in words)


def _profile(column: Column, content: Content, traits: Traits, **fields: Any) -> ColumnProfile:
    return ColumnProfile(column.name, content, frozenset(filter(traits.get, traits)), **fields)
