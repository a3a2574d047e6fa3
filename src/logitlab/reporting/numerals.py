"""How the page and the figures spell numbers."""

import math

import numpy as np

from logitlab.data.schema import Column
from logitlab.evaluation.coefficients import LARGEST_LOG_ODDS

_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_MOST_DIGITS = 9
_NEAR_ONE = 0.1  # log-odds below which a ratio starts with 1.0 or 0.9


def number(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "–"
    text = f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e7 else f"{value:#.{digits}g}"
    return _typeset(text.rstrip(".")) if value else "0"


def percent(share: float) -> str:
    """Near 100%, show enough decimals to tell a model from guessing when a class is very rare."""
    share = round(share, 12)  # a sum of shares can miss 1 by rounding
    decimals = 1 - math.floor(math.log10(100 - 100 * share)) if 0.999 < share < 1 else 1
    return f"{100 * share:.{decimals}f}%"


def count(weight: float) -> str:
    return f"{weight:,.0f}" if float(weight).is_integer() else number(weight)


def odds_ratio(log_odds: float, digits: int = 2) -> str:
    """Near a ratio of 1, use as many more digits as it takes to show the effect."""
    if abs(log_odds) > LARGEST_LOG_ODDS:
        return _typeset(f"1e{log_odds / math.log(10):.0f}")
    if 0 < abs(log_odds) < _NEAR_ONE:
        decimals = digits - 2 - math.floor(math.log10(abs(log_odds)))
        return f"{math.exp(log_odds):.{min(decimals, _MOST_DIGITS)}f}"
    return number(float(f"{math.exp(log_odds):.{digits}g}"), digits)


def plain(value: float) -> str:
    """Spell the whole value, since a factor or offset in an axis's corner is easily missed."""
    value = float(f"{value:.12g}")
    commas = "," if abs(value) >= 1e4 else ""  # but none in a year
    text = f"{value + 0.0:{commas}.12g}"
    if value and not 1e-4 <= abs(value) < 1e8:
        text = np.format_float_scientific(value, trim="-", exp_digits=1)
    return _typeset(text)


def point_names(points: list[float], column: Column) -> list[str]:
    """Spell dates, or numbers with as few digits as tell them apart."""
    if column.kind == "date":
        return [column.spelled(point) for point in points]
    for digits in range(3, _MOST_DIGITS):
        if len(set(names := [_rounded(point, digits) for point in points])) == len(names):
            break
    return names


def _typeset(text: str) -> str:
    """Write -2e+09 as −2×10⁹, and 1e-5 as 10⁻⁵."""
    digits, _, power = text.partition("e")
    if power:
        factor = "" if float(digits) == 1 else f"{digits}×"
        digits = f"{factor}10{str(int(power)).translate(_RAISED)}"
    return digits.replace("-", "−")


def _rounded(value: float, digits: int) -> str:
    """Round only after the decimal point, so that years and codes such as -9999 stay whole."""
    return plain(round(value) if abs(value) >= 10**digits else float(f"{value:.{digits}g}"))
