"""A number with its unit, such as `21.5 °C`.

A device may send `900 W` and then `1.2 kW`, and a reader remembers nothing between messages. So
the number is converted to the source's unit. Where the source has none, each quantity is read in
its usual unit only, and any other is refused: two scales then never mix.
"""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from unflapd.config.source import CYCLE, Source
from unflapd.payloads.messages import Refusal
from unflapd.payloads.refusals import quote
from unflapd.payloads.text import NUMBER
from unflapd.payloads.words import MISSING, SWITCHES


class _Scale(NamedTuple):
    base: str  # units with the same base can be converted
    size: Decimal  # in that base


_MAX_LENGTH = 64
_PREFIXES = {"u": "1e-6", "m": "1e-3", "c": "1e-2", "h": "1e2", "k": "1e3", "M": "1e6", "G": "1e9"}
_TAKE_PREFIXES = (
    *("W", "Wh", "VA", "var", "V", "A", "Ah", "J", "Hz", "Ω", "Pa", "lx", "B", "bit/s"),
    *("m", "m/s", "m/h", "g", "g/m3", "L", "L/min", "L/h", "s", "S/cm", "Sv/h"),
)
_MULTIPLES = {
    "min": ("s", "60"),
    "h": ("s", "3600"),
    "d": ("s", "86400"),
    "ppb": ("ppm", "1e-3"),
    "bar": ("Pa", "1e5"),
}
# The units that need no setting. No two may measure the same thing, except that no device goes over
# from °C to °F as its reading grows. Durations have none, since "45s" may be followed by "2m".
_USUAL = frozenset((
    "W", "Wh", "VA", "var", "V", "A", "Ah", "J", "Hz", "Ω", "hPa", "lx", "B", "bit/s",
    "m", "m/s", "g", "ug/m3", "L", "L/min", "m3", "m3/h", "uS/cm", "uSv/h",
    "%", "°", "°C", "°F", "dB", "dBm", "dBA", "ppm", "rpm", "Bq/m3", "W/m2",
))  # fmt: skip
# Case cannot simply be ignored: mW is not MW.
_SPELLINGS = {
    "w": "W", "watt": "W", "watts": "W", "Watt": "W", "Watts": "W", "kw": "kW", "KW": "kW",
    "wh": "Wh", "kwh": "kWh", "KWh": "kWh", "KWH": "kWh", "v": "V", "VAr": "var", "kVAr": "kvar",
    "C": "°C", "F": "°F", "%RH": "%", "%rH": "%", "lux": "lx", "Lux": "lx", "mbar": "hPa",
    "l": "L", "ml": "mL", "l/min": "L/min", "l/h": "L/h", "dB(A)": "dBA", "PPM": "ppm",
    "RPM": "rpm", "sec": "s",
}  # fmt: skip

_QUANTITY = re.compile(rf"(?P<number>{NUMBER.pattern})[^\S\r\n]*+(?P<unit>\S.*)")
_SYMBOL = re.compile(r"(?:[^\W\d_]|[°%])(?:[^\W\d_]|[°%/()]|(?<=m)[23])*")
_LONGEST_SYMBOL = 12
_WORDS_IN_LISTS = {*MISSING, *SWITCHES, "inf", "infinity"}
_WITH_COMMA = re.compile(r"[-+]?[\d.]++(?:,[\d.]++)++\s*+(?P<unit>.+)")
_HEXADECIMAL = re.compile(r"[0-9]+[a-f]+", re.IGNORECASE)


def _all_units() -> dict[str, _Scale]:
    units = {}
    for base in _TAKE_PREFIXES:
        units[base] = _Scale(base, Decimal(1))
        for prefix, size in _PREFIXES.items():
            units[prefix + base] = _Scale(base, Decimal(size))
    for symbol, (base, size) in _MULTIPLES.items():
        units[symbol] = _Scale(base, Decimal(size))
    for symbol in _USUAL:
        units.setdefault(symbol, _Scale(symbol, Decimal(1)))
    return units


_UNITS = _all_units()


def unit_of(source: Source) -> str | None:
    """The unit of a source's thresholds. One that is guessed from a field's name is too unsure."""
    if source.unit:
        return source.unit
    if source.model == CYCLE:
        return "W"
    return None


def read_quantity(text: str, unit: str | None) -> float | None:
    """The number, in the source's `unit`. None if the text is nothing like a number with a unit."""
    if len(text) > _MAX_LENGTH:
        return None
    quantity = _QUANTITY.fullmatch(text.replace("\N{MINUS SIGN}", "-"))
    if quantity is None or text.startswith(("0x", "0X")):
        return None
    number = quantity["number"]
    written = quantity["unit"]
    symbol = _symbol(written)
    if unit and symbol == _symbol(unit):
        return float(number)
    if written.lower().split()[0] in _WORDS_IN_LISTS:
        return None  # `1 nan` is a list
    if not _looks_like_a_unit(symbol):
        _refuse_near_miss(text, symbol)
        return None
    if unit:
        return _converted(text, Decimal(number), symbol, unit)
    advice = f'set unit = "{written}"'
    if symbol not in _UNITS:
        raise Refusal("text", f"{quote(text)} is not a number; if it ends in a unit, {advice}")
    if _HEXADECIMAL.fullmatch(text):
        raise Refusal("text", f"{quote(text)} may be hexadecimal; if it ends in a unit, {advice}")
    if symbol not in _USUAL:
        raise Refusal(
            "text",
            f"{quote(text)} has a unit that may change with the reading; "
            f"{advice}, or whichever unit the threshold is in",
        )
    return float(number)


def factor(written: str, unit: str) -> float | None:
    """What turns a number in the `written` unit into one in `unit`. None if either is unknown."""
    symbol = _symbol(written)
    if symbol not in _UNITS or _symbol(unit) not in _UNITS:
        return None
    return _converted(written, Decimal(1), symbol, unit)


def _converted(text: str, number: Decimal, symbol: str, unit: str) -> float:
    sent = _UNITS.get(symbol)
    wanted = _UNITS.get(_symbol(unit))
    if sent is None or wanted is None or sent.base != wanted.base:
        raise Refusal(
            "text", f"{quote(text)} cannot be converted to {quote(unit)}; check the setting `unit`"
        )
    # In floats, 1.1 kW would be 1100.0000000000002 W, and so above a threshold of 1100.
    return float(number * sent.size / wanted.size)


def _refuse_near_miss(text: str, rest: str) -> None:
    """Name the cause, where reading the text as a list would name a misleading one."""
    with_comma = _WITH_COMMA.fullmatch(text)
    if with_comma and _symbol(with_comma["unit"]) in _UNITS:
        raise Refusal(
            "text",
            f"the comma in {quote(text)} may mark decimals, thousands or a list; "
            "have the device send one number with a decimal point",
        )
    if rest[:1].isalpha() and " " in text:
        raise Refusal("text", f"{quote(text)} is not one number with one unit")


def _looks_like_a_unit(symbol: str) -> bool:
    return len(symbol) <= _LONGEST_SYMBOL and bool(_SYMBOL.fullmatch(symbol))


@lru_cache(256)
def _symbol(written: str) -> str:
    """One spelling for a unit: µg/m³ is ug/m3, and ℃ is °C."""
    symbol = written.strip().replace("\N{MASCULINE ORDINAL INDICATOR}", "°")
    symbol = unicodedata.normalize("NFKC", symbol)
    symbol = symbol.replace("\N{GREEK SMALL LETTER MU}", "u")
    symbol = symbol.replace("° ", "°")
    return _SPELLINGS.get(symbol, symbol)
