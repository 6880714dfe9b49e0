"""The one way in which figures are written."""

from __future__ import annotations

MINUS = "−"


def unit_of(us: float) -> tuple[float, str]:
    """The divisor and name of the unit that suits a time."""
    return (1e6, "s") if abs(us) >= 1e7 else (1e3, "ms") if abs(us) >= 1e3 else (1.0, "µs")


def number(value: float, digits: int = 3, signed: bool = False) -> str:
    """About `digits` significant digits, with no more than two decimals and no exponent."""
    decimals = min(max(digits - len(str(int(abs(value)))), 0), 2)
    return _with_sign(f"{abs(value):,.{decimals}f}", value, signed)


def _with_sign(text: str, value: float, signed: bool) -> str:
    if not text.strip("0."):
        return text if not signed else "0"
    return (MINUS if value < 0 else "+" * signed) + text


def duration(us: float, signed: bool = False) -> str:
    divisor, unit = unit_of(us)
    return f"{number(us / divisor, 2 if divisor == 1 else 3, signed)} {unit}"


def durations(base_us: float, current_us: float) -> str:
    divisor, unit = unit_of(max(base_us, current_us))
    return f"{number(base_us / divisor, 4)} → {number(current_us / divisor, 4)} {unit}"


def percent(value: float, signed: bool = False) -> str:
    return _with_sign(f"{abs(value):,.{int(abs(value) < 99.95)}f}", value, signed) + "%"


def share(fraction: float | None) -> str:
    return "" if fraction is None else _with_sign(f"{abs(100 * fraction):,.0f}", fraction, False) + "%"


def count(value: float) -> str:
    """Calls per step are means, and mostly whole."""
    return f"{value:,.0f}" if abs(value - round(value)) < 0.005 or value >= 100 else number(value, 2 + (value < 1))


def call_time(us: float | None) -> str:
    return "–" if us is None else f"{us:,.{2 if us < 1 else 1 if us < 1000 else 0}f}"


def before_after(base: str, current: str) -> str:
    return base if base == current else f"{base} → {current}"


def plural(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
