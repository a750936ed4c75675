"""Numbers and lists as they stand in sentences and tables."""

import math
from collections.abc import Sequence


def number(value: float | None, signed: bool = False) -> str:
    """Three or four digits, with no exponent in the usual range."""
    if value is None or math.isnan(value):
        return "–"
    size, sign = abs(value), "+" if signed else ""
    if size and not 1e-3 <= size < 1e7:
        return f"{value:{sign}.2g}"
    return f"{value:{sign},.{0 if size >= 1000 else 1 if size >= 100 else 2 if size >= 0.1 or not size else 3}f}"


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
