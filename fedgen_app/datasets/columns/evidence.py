"""Infer a column's type and role, once, from the profiles of all training sites."""

import re
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum, auto
from functools import cached_property
from statistics import median, median_low
from typing import Literal

from fedgen_app.config.data import ColumnType
from fedgen_app.datasets.columns import names
from fedgen_app.datasets.columns.parsing import Parsing
from fedgen_app.datasets.columns.profiles import ColumnProfile, Content, Trait

# `mixed` is a number beside a one-hot of its common codes and words.
InferredType = ColumnType | Literal["mixed", "empty", "unreadable"]

MIN_SHARED_VALUES = 0.5  # of a site's commonest values, for them to be a vocabulary
MIN_SENTINEL_SITES = 0.1  # the share of the sites that must use one, for it to hold at all
BIT_DEPTH_RATIO = 3  # intensity ranges that differ by this factor have different bit depths


class Role(Enum):
    FEATURE = auto()
    ROW_IDENTIFIER = auto()
    IDENTIFIER = auto()  # of people or things that have several rows
    GROUPING_FEATURE = auto()  # a number whose every value seems to be one person's


def _common_range(spans: list[tuple[float, float]]) -> tuple[float, float]:
    """Join the sites' intensity ranges, except those of another bit depth than the median's."""
    usual = median_low(high - low for low, high in spans)
    alike = [s for s in spans if 1 / BIT_DEPTH_RATIO < (s[1] - s[0]) / usual < BIT_DEPTH_RATIO]
    return min(alike)[0], max(high for _, high in alike)


@dataclass(frozen=True)
class ColumnEvidence:
    """The evidence is a column's profiles, with their sites. A name alone decides nothing."""

    name: str
    sites: dict[ColumnProfile, list[str]]

    @cached_property
    def by_content(self) -> dict[Content, list[str]]:
        found: dict[Content, list[str]] = {}
        for profile, sites in self._nonempty.items():
            found.setdefault(profile.content, []).extend(sites)
        return found

    @cached_property
    def type(self) -> InferredType | None:
        """Return the type that reads every site's cells, or None if there is none."""
        contents = set(self.by_content)
        if contents == {"number"}:
            return self._numeric_type()
        if len(contents) <= 1:
            return next(iter(contents), "empty")
        if contents == {"number", "boolean"} and self._all_numbers_are("binary"):
            return "boolean"
        if contents <= {"number", "boolean", "category"}:
            return self._type_of_numbers_and_words()
        counts = {content: len(sites) for content, sites in self.by_content.items()}
        if contents <= {"list", "vector"}:
            return "vector" if counts["vector"] > counts["list"] else "list"
        if contents <= {"category", "text", "boolean"}:
            return "text"
        if contents == {"date", "category"}:
            return "date" if counts["date"] >= counts["category"] else "category"
        return "date" if "date" in contents and contents <= {"date", "number"} else None

    def role(self, shared: float | None) -> Role:
        """Return the role. `shared` is the share of a site's commonest values that others have."""
        is_number = set(self.by_content) == {"number"}
        if not set(self.by_content) <= {"number", "category"} or self.any("words"):
            return Role.FEATURE
        if self._is_row_identifier(is_number):
            return Role.ROW_IDENTIFIER
        is_local = shared is not None and shared < MIN_SHARED_VALUES
        if self.names_people or (self.most("many") and self._are_identifiers(shared, is_number)):
            return Role.IDENTIFIER
        is_named = self._is_named(names.NAMED_AS_PERSON) and (not is_number or self.most("whole"))
        if is_local and (is_named or self.most("proper-names")):
            return Role.IDENTIFIER
        in_blocks = self.most("contiguous") and not self.most("few")
        is_per_person = in_blocks or (is_local and self.most("whole"))
        if is_number and is_per_person and not self._is_named(names.NAMED_AS_CODE):
            return Role.GROUPING_FEATURE
        return Role.FEATURE

    @cached_property
    def names_people(self) -> bool:
        """Tell whether its values show it to name people, or its name and values do together."""
        if self.most("contact") or self.most("rare-names"):
            return True
        if thing := names.NAMED_AS_THING.fullmatch(self._name_words):
            is_numbered = self.most("consecutive") or (thing["numbered"] and self.most("many"))
            is_code = self.most("whole") or self.most("digits")
            return bool(is_numbered and is_code and not self.most("few"))
        if not self._is_named(names.NAMED_AS_PERSON):
            return False
        if set(self.by_content) == {"number"}:
            is_numbered = not self._is_named(names.NAMED_AS_BARE_PERSON)
            varied = self.most("many") or (is_numbered and self.most("consecutive"))
            return self.most("whole") and varied
        varied = self.most("many") or self.most("consecutive")
        clues = self.most("proper-names") + ("name" in self._name_words) + varied
        return (self.most("digits") and varied) or clues >= 2

    @property
    def may_be_identifier(self) -> bool:
        """Tell whether its role depends on what the sites have in common."""
        is_named = self._is_named(names.NAMED_AS_KEY) or self._is_named(names.NAMED_AS_PERSON)
        if set(self.by_content) == {"number"} and not is_named:
            # Sites that number their people apart soon pass a hundred.
            is_high = any((each.magnitude or 0) >= 2 for each in self._nonempty)
            could_be = self.most("sparse") or (self.most("consecutive") and is_high)
            if not (could_be and self.most("whole", "many", "repeated")):
                return False
        return self.role(shared=0) != self.role(shared=1)

    def parsing(self, kind: str, is_declared: bool) -> Parsing:
        sentinels: Counter[float] = Counter()
        for profile, sites in self.sites.items():
            sentinels.update(dict.fromkeys(profile.sentinels, len(sites)))
        needed = MIN_SENTINEL_SITES * sum(map(len, self.sites.values()))
        unit = next(iter(self.units), "")
        profiles = self._profiles
        magnitudes = [p.magnitude for p in profiles if p.magnitude is not None and p.unit == unit]
        spans = [each.span for each in profiles if each.span and each.content == "image"]
        lengths = Counter(each.length for each in profiles if each.length)
        return Parsing(
            lenient=not is_declared,
            codes=kind == "mixed" and (self._may_be_codes or self.may_be_decimal_codes),
            sentinels=tuple(sorted(each for each in sentinels if sentinels[each] >= needed)),
            odd_sentinels=self.any("odd-sentinel"),
            unit=unit,
            magnitude=median(magnitudes) if magnitudes else None,
            keep_zeros=self.any("keep-zeros"),
            pivot_year=self._pivot_year() if kind == "date" else None,
            length=max(lengths, key=lengths.__getitem__) if lengths else None,
            intensities=_common_range(spans) if spans else None,
        )

    @cached_property
    def units(self) -> list[str]:
        """List the units that follow its numbers, the commonest first."""
        counts = Counter[str]()
        for profile, sites in self._nonempty.items():
            counts[profile.unit] += len(sites)
        return [unit for unit, _ in counts.most_common() if unit]

    @property
    def has_one_length(self) -> bool:
        lengths = {each.length for each in self._nonempty}
        return len(lengths) == 1 and None not in lengths

    def any(self, trait: Trait) -> bool:
        return self._traits[trait] > 0

    def most(self, *traits: Trait) -> bool:
        """Tell whether at least half of the sites with values report each trait."""
        return all(0 < len(self._profiles) <= 2 * self._traits[trait] for trait in traits)

    def _numeric_type(self) -> InferredType:
        """Return `category` for codes, `number` for quantities, and `mixed` if it may be either."""
        is_whole, is_sparse = self.most("whole"), self.most("sparse")
        has_code_form = self.any("padded") or self.any("lettered")
        is_named = self._is_named(names.NAMED_AS_CODE) or self._is_named(names.NAMED_AS_KEY)
        if is_named and (is_whole or is_sparse) and (self.most("repeated") or has_code_form):
            return "number" if self.most("binary") else "category"
        if self.any("keep-zeros") or (has_code_form and is_sparse):
            return "category"
        if is_whole and self._is_named(names.NAMED_AS_CODE):
            return "category"
        is_mixed = self.any("words") or self._may_be_codes or self._has_doubtful_sentinel
        return "mixed" if is_mixed else "number"

    @property
    def _has_doubtful_sentinel(self) -> bool:
        """Tell whether a far value that repeats could be real, as 0 for an idle machine is."""
        return self.any("odd-sentinel") or any(0 in each.sentinels for each in self.sites)

    @property
    def numbers_things(self) -> bool:
        """Tell whether it repeats a few scattered whole numbers, as a log's staff numbers are."""
        return self.type == "mixed" and self.most("whole", "sparse") and not self.any("words")

    @property
    def may_be_decimal_codes(self) -> bool:
        """Tell whether it repeats scattered numbers with fractions, as ICD-9 does."""
        return self.type == "number" and self.most("scattered")

    @property
    def _may_be_codes(self) -> bool:
        has_code_form = self.any("padded") or self.any("lettered")
        is_numbered = self.most("flat") and self.most("consecutive")
        return self.most("whole") and (has_code_form or self.most("sparse") or is_numbered)

    def _type_of_numbers_and_words(self) -> InferredType | None:
        if "number" not in self.by_content or self._all_numbers_are("few", "sparse", "padded"):
            return "category"
        if self.any("lettered") or self._is_named(names.NAMED_AS_CODE):
            return "category"
        # A small site may have too few numbers to outweigh its words.
        non_numeric = [each for each in self._nonempty if each.content != "number"]
        if all("numbers" in each.traits for each in non_numeric):
            return "mixed" if all("few" in each.traits for each in non_numeric) else "category"
        return None

    def _is_row_identifier(self, is_number: bool) -> bool:
        if not self.most("unique"):
            return False
        if not is_number:
            return not self._is_named(names.NAMED_AS_CODE) or self._is_named(names.NAMED_AS_PERSON)
        is_named = self._is_named(names.NAMED_AS_KEY) or self._is_named(names.NAMED_AS_PERSON)
        counts_up = self.most("increasing") and self._is_named(names.NAMED_AS_NUMBERED)
        return self.most("whole") and (
            self.most("consecutive") or self.most("serial") or is_named or counts_up
        )

    def _are_identifiers(self, shared: float | None, is_number: bool) -> bool:
        """Tell many values that name people from a vocabulary, which sites would have in common."""
        is_key, in_blocks = self._is_named(names.NAMED_AS_KEY), self.most("contiguous")
        if is_number and not (is_key and self.most("whole")):
            return False
        if self._is_named(names.NAMED_AS_CODE):  # one with letters may be as fine as an address
            return not is_number and shared is not None and shared < MIN_SHARED_VALUES
        if in_blocks and (is_key or (self.most("consecutive") and not self.most("few"))):
            return True
        if shared is not None:
            return shared < MIN_SHARED_VALUES
        return not self.most("few") and (is_key or in_blocks or self.most("proper-names"))

    def _pivot_year(self) -> int | None:
        """Return the last year of the century that is centred on the training sites' dates."""
        spans = [each for each in self._profiles if each.span and each.content == "date"]
        four_digit = [each for each in spans if "short-years" not in each.traits]
        if not (known := [each.span for each in four_digit or spans if each.span]):
            return None
        first, last = (median_low(each) for each in zip(*known, strict=True))
        centred, today = int((first + last) / 2) + 50, datetime.now(UTC).year
        return today if first + 100 <= last else max(centred, min(today, int(first) + 99))

    def _all_numbers_are(self, *traits: Trait) -> bool:
        return all(each.traits & {*traits} for each in self._nonempty if each.content == "number")

    def _is_named(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.fullmatch(self._name_words))

    @cached_property
    def _name_words(self) -> str:
        return names.name_words(self.name)

    @cached_property
    def _nonempty(self) -> dict[ColumnProfile, list[str]]:
        return {each: sites for each, sites in self.sites.items() if each.content != "empty"}

    @cached_property
    def _profiles(self) -> list[ColumnProfile]:
        """List a profile for every site that has values."""
        return [profile for profile, sites in self._nonempty.items() for _ in sites]

    @cached_property
    def _traits(self) -> Counter[Trait]:
        counts = Counter[Trait]()
        for profile, sites in self._nonempty.items():
            counts.update(dict.fromkeys(profile.traits, len(sites)))
        return counts
