"""How dates and clocks are spelt, and the calls of Polars that read them."""

import re
from collections.abc import Iterable
from datetime import date

import polars as pl

DAYS = (
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d/%B/%Y",
    "%B/%d/%Y",
    "%Y/%B/%d",
    "%Y%m%d",
    "%Y%j",
    "%G/w/%V/%u",
    *("%Y/%m", "%m/%Y", "%B/%Y", "%Y/%B", "%Y/m/%m", "%Y/q/%q", "q/%q/%Y", "%q/q/%Y", "%G/w/%V", "w/%V/%G"),
    *("%d/%m/%y", "%m/%d/%y", "%d/%B/%y", "%B/%d/%y", "%B/%y", "%m/%y", "q/%q/%y", "%q/q/%y", "%y/%m/%d"),
)
"""With a slash for whatever parts their fields."""
DIGITS = ("%Y%m%d", "%Y%m", "%G%V", "%Y%j", "%Y%q", "%m%Y", "%y%j", "%y%m%d", "%d%m%y", "%m%d%y", "%d%m%Y", "%m%d%Y")
"""Dates that are written as a number. After a day, digits may go on with the hour, minute and second."""
DOTTED = {"%Y%m": 100, "%G%V": 100, "%Y%j": 1000, "%Y%q": 10, "%Y%m%d": 10**6}
"""The same with a point in them, each with the factor that takes that out."""
ZONES = {"": 0, "z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "jst": 9}
_REWRITES = {
    r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+": "",
    r"(\d)(st|nd|rd|th)\b": "${1}",
    r"\bsept\b": "sep",
    r"^([a-z]+ +\d+) (\d+:.*) (\d{4})$": "${1} ${3} ${2}",
    r"([a-z]\W?\d{4}):": "${1} ",
    r"^(\d{4})\W(\d{3})\b": "${1}${2}",
    r"(\d)t(\d)|\s+at\s+": "${1} ${2}",
    r"^(\d+\W\d+\W\d+|\d{8})[ _](\d\d?)$": "${1} ${2}:00",
    r"^(\d+\W\d+\W\d+|\d{8})[ _](\d\d)(\d\d)z?$": "${1} ${2}:${3}",
    r"^(\d+\W\d+\W\d+|\d{8})[ _](\d\d)(\d\d)(\d\d)z?$": "${1} ${2}:${3}:${4}",
}
_BEFORE_CLOCK = r"[\s,_]+\d\d?([:.h]\d|\s?[ap]\.?m)"
_CLOCK = (
    r"(?i)^(?:(?<days>\d+) days?,? )?(?<h>\d+)(?:[:.h](?<m>[0-5]?\d)(?:[:.](?<s>[0-6]?\d(?:[.,]\d+)?))?)?"
    r"\s?(?:(?<half>[ap])\.?m\.?)?\s?(?<zone>[a-z]*)\s?(?:(?<sign>[+-])(?<zone_h>\d\d?):?(?<zone_m>\d\d)?)?$"
)
ELAPSED = r"(?i)^\d+ days?$|^(\d+ days?,? )?\d+:\d\d(:\d\d([.,]\d+)?)?(\s?[ap]\.?m\.?)?$"
_STARTS = (
    ("%[VW]", "%[uwaA]", "%u", 1),
    ("%U", "%[uwaA]", "%w", 0),
    ("%-?[HIkl]", "%-?M", "%M", 0),
    ("%-?[mbBq]", "%-?[de]", "%d", 1),
)
"""A spelling with the first field and without the second gets the third, with that value."""
_MOST_OFFSETS = 12
_WIDTHS, _YEARS_AHEAD, DAY = {"Y": 4, "G": 4, "j": 3, "q": 1}, 10, 86_400


def seconds_of(clocks: pl.Series) -> pl.Series:
    """Since midnight in UTC, or since the start if it is an elapsed time. Null for what is neither."""
    distinct = clocks.drop_nulls().unique()
    fields = distinct.str.replace(r"(?i)days?$", "days 0").str.extract_groups(_CLOCK).struct.unnest()
    if fields["zone_h"].n_unique() > _MOST_OFFSETS and fields["s"].count() == 0:
        # 05:00-06:00 is the hour from five.
        fields = fields.with_columns(sign=pl.lit(None, pl.String))

    def field(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".", literal=True).cast(pl.Float64).fill_null(0)

    half, zone = pl.col("half").str.to_lowercase(), pl.col("zone").str.to_lowercase()
    hour = pl.when(half.is_null()).then(field("h")).when(field("h") <= 12).then(field("h") % 12 + 12 * (half == "p"))
    offset = (field("zone_h") + field("zone_m") / 60) * (pl.col("sign") + "1").cast(pl.Int8).fill_null(0)
    hours = 24 * field("days") + hour - offset - zone.replace_strict(ZONES, default=None)
    seconds = fields.select(3600 * hours + 60 * field("m") + field("s"))
    return clocks.replace_strict(distinct, seconds.to_series(), default=None, return_dtype=pl.Float64)


def as_duration(seconds: pl.Series) -> pl.Series:
    return (seconds * 1e6).round().cast(pl.Int64, strict=False).cast(pl.Duration("us"))


def _in_one_run(dates: pl.Series) -> pl.Series:
    """Years of two digits start after their longest gap, and end no more than a few years from now."""
    years = (dates.dt.year().drop_nulls() % 100).unique().sort()
    last = years[(years.shift(-1, fill_value=years[0] + 100) - years).arg_max() or 0]
    latest = (limit := date.today().year + _YEARS_AHEAD) - (limit - last) % 100
    return dates.dt.offset_by(((latest - dates.dt.year()) // 100 * 100).cast(pl.String) + "y")


def parsed(text: pl.Series, spelling: str) -> pl.Series:
    """Null where it does not fit. A week, month, quarter (%q) or hour stands for its start."""
    for field, finer, added, first in _STARTS:
        if re.search(field, spelling) and not re.search(finer, spelling):
            text, spelling = text + f" {first}", f"{spelling} {added}"
    dates = text.str.to_datetime(spelling.replace("%q", "%m"), time_unit="us", strict=False).dt.replace_time_zone(None)
    fits = dates.dt.year() >= 1000
    if "%q" in spelling:
        fits, dates = (
            fits & (dates.dt.month() <= 4),
            dates.dt.offset_by((dates.dt.month() * 2 - 2).cast(pl.String) + "mo"),
        )
    dates = dates.set(~fits.fill_null(False), None)
    return _in_one_run(dates) if "%y" in spelling and dates.count() else dates


def slashed(spelling: str) -> str:
    """The day's part of a spelling, in the form of `DAYS`."""
    day = re.split("%-?[HIklTR]", spelling)[0].rstrip(" ,_T").replace("%F", "%Y-%m-%d").replace("%b", "%B")
    return "/".join(each if each[0] == "%" else each.lower() for each in re.findall(r"(?:%-?\w)+|[A-Za-z]+", day))


def from_text(text: pl.Series, spellings: Iterable[str]) -> dict[str, pl.Series]:
    """Each reading of dates that a clock of any kind may follow. Only the fullest are given."""
    text = text.str.to_lowercase()
    for pattern, replacement in _REWRITES.items():
        text = text.str.replace(pattern, replacement) if text.str.contains(pattern).any() else text
    day = text.str.replace(_BEFORE_CLOCK + ".*", "")
    clock = text.str.strip_prefix(day).str.strip_chars_start(" \t,_\u00a0\u202f").replace("", "0:00")
    seconds = seconds_of(clock).set(~clock.str.contains(r"^([01]?\d|2[0-4])\D"), None)
    days = day.unique()
    fields = days.str.extract_all(r"\d+|[a-z]+").list.join("/")
    dates = {spelling: parsed(fields, spelling) for spelling in spellings}
    most = max(each.count() for each in dates.values())
    return {
        spelling: day.replace_strict(days, each) + as_duration(seconds)
        for spelling, each in dates.items()
        if each.count() == most
    }


def from_digits(digits: pl.Series, spelling: str) -> pl.Series:
    """`spelling` is that of the day. A number may have lost a zero at its start."""
    width = sum(_WIDTHS.get(field, 2) for field in re.findall(r"%(\w)", spelling))
    longest = int(digits.str.len_chars().max())  # type: ignore[arg-type]
    clock = min(6, max(0, longest - width + 1) // 2 * 2) if re.search("%[dj]", spelling) else 0
    digits = digits.str.zfill(width + clock)
    hour, minute, second = (
        digits.str.slice(width + at, 2).cast(pl.Int64, strict=False).fill_null(0) for at in (0, 2, 4)
    )
    fits = (digits.str.len_chars() == width + clock) & (hour <= 24) & (minute < 60) & (second <= 60)
    return (parsed(digits.str.head(width), spelling) + as_duration(3600 * hour + 60 * minute + second)).set(~fits, None)
