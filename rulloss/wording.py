"""Numbers and lists as they stand in sentences and tables."""

import math
from collections.abc import Sequence


def number(value: float | None, signed: bool = False) -> str:
    """Three or four digits, with no exponent in the usual range."""
    if value is None or math.isnan(value):
        return "–"
    size, sign = abs(value), "+" if signed else ""
    if size and not 1e-3 <= size < 1e7:
        return f"{value:{sign}.3g}"
    if 0 < size < 0.1:
        return f"{value:{sign}#.3g}"
    return f"{value:{sign},.{0 if size >= 1000 else 1 if size >= 100 else 2}f}"


def with_spread(mean: float, sd: float) -> str:
    """To the same decimals, unless the SD would then read 0."""
    decimals = len(number(mean).partition(".")[2])
    alike = "e" not in number(mean) and 0.5 * 10**-decimals < sd < 1e7
    return f"{number(mean)} ± {f'{sd:,.{decimals}f}' if alike else number(sd)}"


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def duration(seconds: float) -> str:
    for limit, size, unit in ((100, 1, "s"), (6000, 60, "min"), (172_800, 3600, "h")):
        if seconds < limit:
            return f"{seconds / size:.0f} {unit}" if unit != "h" else f"{seconds / size:.1f} {unit}"
    return f"{seconds / 86_400:.1f} days"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
