"""Dates and times as one number each, and back in the column's own form."""

import dataclasses
import datetime as dt
import functools
import re
from typing import NamedTuple

import numpy as np

from jaxsec.data.cells import TEXT

DAY = 86_400
MONTH = 2_629_746  # seconds in the mean Gregorian month
_STEPS = {3 * MONTH: "quarters", MONTH: "months", DAY: "days", 60: "minutes", 1: "seconds"}
_EPOCH = dt.datetime(1970, 1, 1)
_ZONES = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONES |= {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_MONTH_NAME = (
    r"(?i:jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|(nov|dec)(ember)?)"
)
_MOMENT = re.compile(
    r"(?P<day>.*?)(?:(?P<gap>^|T|,? +|(?<=\d{4}):)(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?(?P<half> ?[AaPp][Mm])?"
    rf"(?P<zone> ?(?:{'|'.join(_ZONES)}|(?:UTC|GMT)?(?P<hours>[+-]\d\d):?(?P<minutes>\d\d)?))?)?"
)
# The last three lines are forms that are not read. They are refused, not taken for identifiers.
_DAY_LIKE = re.compile(
    r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/])\d\d?\2(\d\d){1,2}|\d\d?\. ?\d\d?\. ?\d{4}"
    r"|\d\d\.\d\d\.\d\d|(19|20)\d\d[-/](0[1-9]|1[0-2])|(0?[1-9]|1[0-2])/(19|20)\d\d"
    r"|\d{4}年\d\d?月\d\d?日|\d\d[A-Za-z]{3}(19|20)\d\d|\d{4}[- ]?Q[1-4]|Q[1-4][- ]\d{4}"
    rf"|([A-Za-z]{{3,9}},? )?(\d\d?\.?[- /][^\W\d]{{3,9}}\.?[- /,]+(\d\d){{1,2}}"
    rf"|{_MONTH_NAME}[ -](\d\d?,? )?\d{{4}}|{_MONTH_NAME}-\d\d)"
    rf"|([A-Za-z]{{3,9}},? )?(\d\d?\w\w )?{_MONTH_NAME}\.? +(\d[^ ]*,? ([\d:]+ (\S+ )?)?)?\d{{4}}"
    r"|(19|20)\d{6}(T\d{4,6}Z?)?|\d{4}-W\d\d|-?\d+ days?"
    r"|\d{4}-\d\d-\d\d[ T]\d\d:\d\d[\d:.]* [\w/]+"
)
_IN_WORDS = [
    weekday + form.replace("%b", month)
    for forms in (
        ("%d %b %Y", "%d-%b-%Y", "%d/%b/%Y", "%d%b%Y", "%d-%b-%y", "%d %b %y"),
        ("%b %d, %Y", "%b %d %Y", "%b %Y", "%b-%Y", "%b-%y"),
    )
    for form in forms
    for month in ("%b", "%B")
    for weekday in ("", "%a, ", "%A, ", "%a ")
]
# Each form, and the order that it stands for if another order could be meant.
_FORMS: dict[str, str | None] = {
    **dict.fromkeys(["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%Y年%m月%d日"]),
    **dict.fromkeys(["%Y-%m", "%Y/%m", "%m/%Y", "%d. %m. %Y", ""]),
    **dict.fromkeys(["%YQ%q", "%Y-Q%q", "%Y Q%q", "Q%q %Y", "Q%q-%Y"]),  # %q is the quarter
    **{f"%d{gap}%m{gap}{year}": "dmy" for gap in "/-." for year in ("%Y", "%y")},
    **{f"%m{gap}%d{gap}{year}": "mdy" for gap in "/-." for year in ("%Y", "%y")},
    **{f"%y{gap}%m{gap}%d": "ymd" for gap in "/-."},
    **dict.fromkeys(_IN_WORDS),
}
_UNUSUAL = ("%m.%d.%Y", "%m.%d.%y", "%y/%m/%d", "%y.%m.%d")  # taken if asked for, or if alone


def looks_like_date(cell: str) -> bool:
    """Whether a cell has the shape of a date or a time, though it may not be a valid one."""
    parts = _MOMENT.fullmatch(cell) if 3 < len(cell) < 60 else None
    if parts is None or (parts["hour"] is None and (cell.isdecimal() or " day" in cell)):
        return False
    return not parts["day"] or bool(_DAY_LIKE.fullmatch(parts["day"]))


@functools.lru_cache(100_000)
def _midnight(day: str, form: str) -> float:
    if "%q" in form:
        day = re.sub(r"Q(\d)", lambda quarter: f"Q{3 * int(quarter[1]) - 2}", day)
        form = form.replace("%q", "%m")
    try:
        return (dt.datetime.strptime(day, form) - _EPOCH).total_seconds() if form else 0.0
    except ValueError:
        return np.nan


class Moment(NamedTuple):
    """One cell, taken apart."""

    day: str
    seconds: float  # since that day's midnight, on the clock
    offset: int  # of the clock from UTC, in seconds
    parts: re.Match[str]

    def value(self, form: str) -> float:
        """Seconds since 1970 in UTC, or NaN if the day is not written in that `form`."""
        if bool(form) != bool(self.day):
            return np.nan
        return _midnight(self.day, form) + self.seconds - self.offset


def take_apart(cell: str) -> Moment | None:
    if not (parts := _MOMENT.fullmatch(cell)):
        return None
    day, _, hour, minute, second, half, zone, hours, minutes = parts.groups("")
    clock = int(hour or 0) % 12 + 12 * ("p" in half.lower()) if half else int(hour or 0)
    seconds = 3600 * clock + 60 * int(minute or 0) + float(second.replace(",", ".") or 0)
    offset = 3600 * int(hours) + 60 * int(hours[0] + (minutes or "0")) if hours else 0
    return Moment(day, seconds, offset + 3600 * _ZONES.get(zone.strip(), 0), parts)


def best_forms(moments: list[Moment], order: str | None) -> list[str]:
    """The forms of the day that read the most cells. If there are several, they disagree."""
    days = list(dict.fromkeys(moment.day for moment in moments))
    allowed = [form for form, its in _FORMS.items() if order is None or its in (None, order)]
    probe = days[:: max(1, len(days) // 5)]
    readings = {
        form: np.array([_midnight(day, form) if form or not day else np.nan for day in days])
        for form in allowed
        if any(not np.isnan(_midnight(day, form)) if form else not day for day in probe)
    }
    fewest = min((np.isnan(values).sum() for values in readings.values()), default=0)
    best = [form for form, values in readings.items() if np.isnan(values).sum() == fewest]
    best = [form for form in best if form not in _UNUSUAL] or best
    return list({readings[form].tobytes(): form for form in reversed(best)}.values())[::-1]


def order_of(form: str) -> str | None:
    return _FORMS[form]


@dataclasses.dataclass(frozen=True)
class DateStyle:
    """How a column writes its dates. Its values count `step`s of seconds since 1970."""

    form: str
    step: int
    gap: str | None = None  # between the day and the time; None if there is no time
    places: int | None = None  # decimals of the seconds; None if there are no seconds
    half: str = ""  # as in " PM"
    zone: str = ""
    offset: int = 0

    @classmethod
    def of(cls, moments: list[Moment], form: str) -> "DateStyle":
        """The style of the fullest cell, and the longest step that tells all cells apart."""
        fullest = max(moments, key=lambda moment: len(moment.parts[0]) - len(moment.day))
        parts = fullest.parts
        times = np.array([moment.seconds - moment.offset for moment in moments])
        step = next(step for step in (DAY, 60, 1) if step == 1 or not np.any(times % step))
        return cls(
            form,
            step if not form or "%d" in form else 3 * MONTH if "%q" in form else MONTH,
            parts["gap"],
            None if parts["second"] is None else min(max(len(parts["second"]) - 3, 0), 6),
            parts["half"] or "",
            parts["zone"] or "",
            fullest.offset,
        )

    @property
    def unit(self) -> str:
        return _STEPS[self.step]

    def from_seconds(self, seconds: np.ndarray) -> np.ndarray:
        return np.round(seconds / self.step) if self.step > DAY else seconds / self.step

    def representable(self, values: np.ndarray) -> np.ndarray:
        """The nearest values that `write` keeps exactly."""
        years = (1969, 2068) if "%y" in self.form else (1000, 9999)
        first, last = dt.datetime(years[0], 1, 1), dt.datetime(years[1], 12, 31)
        span = [(end - _EPOCH).total_seconds() for end in (first, last)]
        low, high = np.array(span if self.form else [0, 100 * 3600 - 60]) // self.step
        return np.round(np.clip(values, low, high), self.places or 0)

    def write(self, values: np.ndarray) -> np.ndarray:
        return np.array(list(map(self._cell, values.tolist())), TEXT)

    def _cell(self, value: float) -> str:
        if self.step > DAY:
            years, month = divmod(int(value) * (self.step // MONTH), 12)
            moment = dt.datetime(1970 + years, month + 1, 1)
        else:
            moment = _EPOCH + dt.timedelta(seconds=value * self.step + self.offset)
        day = moment.strftime(self.form.replace("%q", str((moment.month + 2) // 3)))
        if self.gap is None:
            return day
        hour = moment.hour if self.form else (moment - _EPOCH) // dt.timedelta(hours=1)
        half = self.half and self.half[:-2] + ("AM", "PM")[hour >= 12]
        time = f"{(hour % 12 or 12) if half else hour:02}:{moment.minute:02}"
        if self.places is not None:
            seconds = moment.second + moment.microsecond / 1e6
            time += f":{seconds:0{self.places + 2 + bool(self.places)}.{self.places}f}"
        return day + self.gap + time + half + self.zone
