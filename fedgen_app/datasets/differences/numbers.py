"""Compare numbers with the training sites', to find another unit, other codes or a stuck sensor."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

from fedgen_app.datasets.differences.reference import Location, Reference
from fedgen_app.datasets.features.base import CODE_BITS, Statistics
from fedgen_app.datasets.questions import Answer, Findings, Question
from fedgen_app.datasets.table import Kind

# In deviations, over rows and sites together. The mean of a few rows gets a wider limit.
FAR, NOTICEABLE, ONE_ROW_MARGIN = 6, 3, 24
MUCH_WIDER, MIN_FACTOR, FEW_SITES = 6, 1.55, 4
MIN_ROWS, MANY_ROWS, MANY_OUTLIERS = 5, 30, 0.1
POWERS_OF_TEN = [10.0**power for power in range(-9, 10) if power]
# Conversions: lb/kg, cm/in, ft/m, km/mi, km/h per m/s, psi/bar, kPa/psi, mmHg/kPa, g in
# m/s², glucose, creatinine, cholesterol, bilirubin, degrees per radian, and units of time.
_FACTORS = (
    *(2.20462, 2.54, 3.28084, 1.60934, 3.6, 14.5038, 6.89476, 7.50062, 9.80665, 18.016, 88.42),
    *(38.67, 17.1, 57.2958, 7, 12, 24, 60, 365.25, 3600),
)
CONVERSIONS = [*_FACTORS, *(1 / each for each in _FACTORS)]
# Factors and offsets between degrees Celsius, Fahrenheit and kelvins.
TEMPERATURES = ((0.555556, -17.7778), (1.8, 32.0), (1.0, -273.15), (1.0, 273.15))


@dataclass(frozen=True)
class NumberComparison:
    name: str
    kind: Kind
    statistics: Statistics
    reference: Reference
    own: Location
    usual: Location
    trains: bool  # so that the reference includes these rows
    rows: int
    others_vary: bool  # whether most other columns do; a what-if table holds them fixed
    conversion: tuple[float, float]  # the factor and offset that the config gives already

    def findings(self) -> Findings:
        if self.kind == "date":
            return Findings(notices=self._date_notices())
        if question := self._other_codes():
            return Findings(questions=[question])
        if _is_flag(self.own) and _is_flag(self.usual):
            return Findings()
        question = self._stuck() or self.other_unit() or self._outliers() or self._mixed_units()
        return Findings(questions=[question]) if question else self._notices()

    def _other_codes(self) -> Question | None:
        own, usual = _codes(self.statistics.codes), _codes(self.reference.codes)
        if own == usual or not 1 < len(own) == len(usual):
            return None
        shift = own[0] - usual[0]
        is_shifted = abs(shift) == 1 and own == [code + shift for code in usual]
        if not (is_shifted or (len(own) == 2 and {*own} & {*usual})):
            return None
        # Access and Visual Basic write -1 for true.
        pairs = {-1: 1} if (own, usual) == ([-1, 0], [0, 1]) else dict(zip(own, usual, strict=True))
        answer = self._answer("If they mean the same (check each pair)", "recode", pairs)
        return self._question(f"has the codes {own}, against {usual} {self._where}.", answer)

    def _stuck(self) -> Question | None:
        usual, value, octiles = self.usual, self.own.centre, self.reference.quantiles
        is_seen = self.reference.constant_sites > self.trains or octiles.count(value) > 1
        if self.own.spread or self.rows < MIN_ROWS or not usual.spread or is_seen:
            return None
        if self.reference.codes or usual.low == usual.high:
            return None
        if self.trains and self._distance < FAR:  # the model learns that the value says nothing
            return None
        is_inside = self._distance < NOTICEABLE and not (value == 0 < usual.low - usual.spread / 2)
        varies_freely = len(set(octiles)) == len(octiles) > 0 or bool(self.reference.calmest)
        if is_inside and not (varies_freely and self.others_vary and self.rows >= MANY_ROWS):
            return None
        problem = f"is {value:.6g} in every row, against {_format(usual)} {self._where}."
        condition = "If a sensor is stuck, or this means no value"
        return self._question(problem, self._answer(condition, "recode", {f"{value:.12g}": None}))

    def other_unit(self) -> Question | None:
        own, usual = self.own, self.usual
        # A number that belongs to the site, such as its altitude, has no usual value.
        is_site_specific = self.reference.between > 2 * usual.spread
        if not usual.spread or (is_site_specific and not self._is_scaled()):
            return None
        temperature = next((each for each in TEMPERATURES if self._is_explained_by(*each)), None)
        if not (self._is_far() or self._is_scaled() or self._has_other_spread() or temperature):
            return None
        condition = "If its unit differs (check this estimate)"
        problem = f"is {_format(own)}, against {_format(usual)} {self._where}."
        rivals = (each for each in CONVERSIONS if temperature and self._is_explained_by(each, 0))
        if temperature and (rival := min(rivals, key=self._misfit, default=None)):
            # Only a temperature above 50 °C looks like this, and weights in pounds are commoner.
            factor, offset = float(f"{rival:.5g}"), 0.0
            problem += " If it is a temperature, its factor is {:g} and its offset {:g}.".format(
                *temperature
            )
        elif temperature and not self._fits_better(self._likely_factor(), *temperature):
            factor, offset = temperature
        elif self._is_far() and own.spread and abs(math.log(self._ratio)) < math.log(1.4):
            factor, offset = 1, float(f"{usual.centre - own.centre:.3g}")
        else:
            factor, offset = self._likely_factor(), 0
        given_factor, given_offset = self.conversion
        answers: list[Answer] = []
        for setting, given, value in (
            ("factors", given_factor, given_factor * factor),
            ("offsets", given_offset, given_offset * factor + offset),
        ):
            if value != given:
                rounded = float(f"{value:.6g}")
                answers.append(self._answer("and" if answers else condition, setting, rounded))
        return self._question(problem, *answers)

    def _misfit(self, factor: float) -> float:
        return abs(self.own.centre * factor - self.usual.centre)

    def _fits_better(self, plain: float, factor: float, offset: float) -> bool:
        """Tell whether a known factor explains the mean better than a temperature's scale."""
        centre, usual = self.own.centre, self.usual.centre
        is_known = any(math.isclose(plain, each, rel_tol=1e-4) for each in CONVERSIONS)
        return is_known and 2 * abs(centre * plain - usual) < abs(centre * factor + offset - usual)

    def _outliers(self) -> Question | None:
        stats, (typical, most) = self.statistics, self.reference.outliers
        share = stats.outliers / (stats.count + stats.outliers)
        # Training sites learn each other's outliers, unless one alone has them.
        is_shared = typical > 0 or self.reference.spread_varies > 0.2
        is_usual = is_shared if self.trains else most > 0.01
        if share < MANY_OUTLIERS or stats.outliers < MIN_ROWS or is_usual:
            return None
        return self._question(
            f"has {share:.0%} of its values far from the rest, and {_format(self.usual)} with none "
            f"such {self._where}. Convert them if they are in another unit, or list a code for no "
            "value in data.missing."
        )

    def _mixed_units(self) -> Question | None:
        """Ask where so many rows are in another unit that they are no outliers."""
        own, usual, margin = self.own, self.usual, 4 * self._deviation
        is_narrow = 0 < margin < usual.centre and not self.reference.outliers[0]
        if not (is_narrow and self.statistics.quantiles and self.kind == "number"):
            return None
        is_low = own.low < min(usual.centre - margin, usual.centre / 4) < usual.low < own.high
        is_high = own.low < usual.high < 4 * usual.centre < own.high
        is_learnt = self.trains and not own.low  # the model learns what a 0 says
        if not (is_low or is_high) or is_learnt or self.rows < MANY_ROWS:
            return None
        return self._question(
            f"mostly lies from {own.low:.4g} to {own.high:.4g}, against {usual.low:.4g} to "
            f"{usual.high:.4g} {self._where}. Convert any rows in another unit, or list a code for "
            "no value in data.missing."
        )

    def _notices(self) -> Findings:
        stats, limit = self.statistics, NOTICEABLE + ONE_ROW_MARGIN / 2 / self.rows
        if self.usual.spread and not self.reference.codes and self._distance > limit:
            return Findings.warning(
                f"distribution shift: '{self.name}' is {_format(self.own)}, against "
                f"{_format(self.usual)} {self._where}."
            )
        if stats.outliers and not (self.trains or self.reference.outliers[1]) and self.own.spread:
            notice = f"'{self.name}' has outliers, unlike in training. Check them for entry errors."
            return Findings(notices=[notice])
        return Findings()

    def _date_notices(self) -> list[str]:
        if self.trains or not self.usual.spread or self._distance < NOTICEABLE:
            return []
        own, usual = (datetime.fromtimestamp(each.centre, UTC) for each in (self.own, self.usual))
        shift = f"'{self.name}' is around {own:%Y-%m}, against {usual:%Y-%m} in training"
        return [f"{shift}, beyond which no trend is followed."]

    def _is_far(self) -> bool:
        limit = FAR + ONE_ROW_MARGIN / self.rows
        # Where training had outliers, a few new rows may all be such.
        if self.reference.outliers[1] ** (self.rows / 2) > 1e-3 and self.reference.quantiles:
            limit *= 30
        return self._separation > limit and self._may_have_shrunk()

    def _is_scaled(self) -> bool:
        """Tell whether the mean and the spread have grown alike, and left the usual range."""
        own, usual = self.own, self.usual
        if own.centre * usual.centre <= 0 or not own.spread or self.rows < MIN_ROWS:
            return False
        growth, varies = math.log(own.centre / usual.centre), self.reference.spread_varies
        between = self.reference.between / abs(usual.centre)
        smallest = min(max(math.log(MIN_FACTOR), 7 * between), math.log(10) + 2 * between)
        tolerance = 0.25 + 0.2 * abs(growth) + 1.5 / math.sqrt(self.rows) + min(varies, 0.15)
        if between > 0.5 and self.reference.sites <= FEW_SITES:  # each may have its own unit
            smallest, tolerance = math.log(5), 0.2 + 1.5 / math.sqrt(self.rows)
        is_disjoint = own.low > usual.high or own.high < usual.low
        gap = abs(own.centre - usual.centre)
        is_disjoint &= gap > max(own.spread, usual.spread) or abs(growth) > math.log(9)
        if self.rows < MANY_ROWS:  # a few rows of a skewed column are often apart
            is_disjoint = is_disjoint and (self._distance > 2 or abs(growth) > math.log(8))
        agree = abs(math.log(self._ratio) - growth) < tolerance
        return abs(growth) > smallest and agree and is_disjoint and self._may_have_shrunk()

    def _has_other_spread(self) -> bool:
        usual, reference = self.usual, self.reference
        if not self.own.spread or self.rows < MIN_ROWS or reference.codes:
            return False
        limit = math.log(MUCH_WIDER) + 2 * reference.spread_varies + 2 / math.sqrt(self.rows)
        # The spread of a column that is mostly one value, or has a long tail, says little.
        is_skewed = usual.low >= 0 and usual.spread > 0.8 * usual.centre
        is_regular = usual.high - usual.low > usual.spread and reference.outliers[0] < 0.02
        is_regular &= self.kind == "signal" or not is_skewed
        if self._ratio > 1:
            margin = 0 if is_regular or not reference.quantiles else 2
            return math.log(self._ratio) > limit + margin
        is_centred = abs(usual.centre) < usual.spread and abs(self.own.centre) < 3 * self.own.spread
        is_tied = len(set(reference.quantiles)) < len(reference.quantiles)
        shrunk = -math.log(self._ratio) > limit and self._may_have_shrunk()
        # Without sites behind it, a spread may be that of a sentinel.
        return shrunk and is_centred and is_regular and not is_tied and reference.sites > 0

    def _may_have_shrunk(self) -> bool:
        """Tell a smaller unit from a recording at rest, which training also had."""
        calmest, spreads = self.reference.calmest, self.statistics.quantiles
        if self.kind != "signal" or self._ratio > 0.5 or self._distance > FAR:
            return True
        return bool(calmest and spreads and spreads[0] < calmest / 3)

    def _is_explained_by(self, factor: float, offset: float) -> bool:
        own, usual, error = self.own, self.usual, 1 / math.sqrt(self.rows)
        left = abs(own.centre * factor + offset - usual.centre) / self._deviation
        fits = left < 0.7 + 2 * error and self._distance > 1.8 + 2 * left + 8 * error
        if self.rows < MIN_ROWS or not own.spread:
            return fits and self._is_far()
        return fits and abs(math.log(self._ratio * factor)) < 0.2 + 2 * error

    def _likely_factor(self) -> float:
        """Estimate the factor that converts the unit, as a known one if that is near."""
        own, usual = self.own, self.usual
        by_mean = own.centre * usual.centre > 0 and abs(usual.centre) > usual.spread / 2
        estimate = usual.centre / own.centre if by_mean else 1 / (self._ratio or 1)
        variation = usual.spread / abs(usual.centre) if by_mean else 1
        error = 0.03 + 3 * variation / math.sqrt(self.rows)
        for known, tolerance in ((POWERS_OF_TEN, 0.5), (CONVERSIONS, 0.25)):
            nearest = min(known, key=lambda each: abs(math.log(each / estimate)))
            if abs(math.log(nearest / estimate)) < min(error, tolerance):
                return float(f"{nearest:.5g}")
        return float(f"{estimate:.3g}")

    def _question(self, problem: str, *answers: Answer) -> Question:
        text = f"'{self.name}' {problem}"
        return Question(problem=text, answers=list(answers), column=self.name, may_be_real=True)

    def _answer(self, condition: str, setting: str, value: object) -> Answer:
        return Answer(
            condition=condition, setting=setting, column=self.name, value=value, by_site=True
        )

    @property
    def _deviation(self) -> float:
        return math.hypot(self.usual.spread, self.reference.between)

    @property
    def _distance(self) -> float:
        return abs(self.own.centre - self.usual.centre) / self._deviation

    @property
    def _separation(self) -> float:
        """Return the distance in deviations of both sides, since a wide spread reaches back."""
        gap = abs(self.own.centre - self.usual.centre)
        if self.rows < MIN_ROWS and self.own.spread < gap / 2:  # so all of them are far
            return self._distance
        wider = max(self._deviation, math.hypot(self._deviation, self.own.spread) / math.sqrt(2))
        return gap / wider

    @property
    def _ratio(self) -> float:
        return self.own.spread / self.usual.spread

    @property
    def _where(self) -> str:
        if self.reference.is_earlier:
            return "in the earlier run"
        return "at the other sites" if self.trains else "in training"


def is_alike(stats: Statistics, own: Location, reference: Reference) -> bool:
    """Tell quickly, for most columns, that no closer comparison would find anything."""
    usual = reference.location
    return bool(
        usual
        and not stats.outliers
        and stats.codes == reference.codes
        and abs(own.centre - usual.centre) < usual.spread / 2 < own.spread < 2 * usual.spread
    )


def _is_flag(location: Location) -> bool:
    """Tell whether the numbers are all 0 or 1, whose variance follows from their mean."""
    share = location.centre
    return 0 <= share <= 1 and math.isclose(location.spread**2, share * (1 - share), abs_tol=1e-6)


def _codes(bits: int) -> list[int]:
    return [bit - 1 for bit in range(CODE_BITS) if bits >> bit & 1] if bits else []


def _format(location: Location) -> str:
    return f"{location.centre:.4g}" + (f" ± {location.spread:.3g}" if location.spread else "")
