"""Finds the numbers in a block of text that Arrow would round without saying so."""

import re
from contextlib import suppress
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from etl_loader.reading.arrays import Codes, Flags, Offsets, numbers, stretches, true_flags
from etl_loader.schema.values import Number, read_fraction

Doubles = NDArray[np.float64]

_LITERAL = re.compile(rb"\d+(\.\d+)?([eE][+-]?\d+)?(?=[\s,\]}])")
_CAN_LEAD = np.isin(np.arange(256), list(b":,[- \t\r\n"))
_CAN_FOLLOW = np.isin(np.arange(256), list(b",]}eE \t\r\n"))
_SAFE_LENGTH = 16
_ZERO, _E, _PLUS, _MINUS = map(np.uint8, b"0e+-")

# Each power of ten as the sum of two doubles, which gives it to 32 digits.
_MOST_PLACES = 250
_POWERS = [Fraction(10) ** places for places in range(-_MOST_PLACES, _MOST_PLACES + 1)]
_POWERS_HIGH = np.array([float(power) for power in _POWERS])
_POWERS_LOW = np.array([float(power - Fraction(float(power))) for power in _POWERS])


def rounded_fractions(codes: Codes, *, long_doubles_fit: bool) -> list[int]:
    """The offsets of the fractions that a double would round, and perhaps of some look-alikes in strings.

    The text ends with a brace and a line break. With `long_doubles_fit`, C's 0.10000000000000001 is not rounded.
    """
    # Digits and the point, and the slash that lies between them in ASCII.
    numeric = (codes - np.uint8(ord("."))) < 12
    starts, ends = _long_runs(numeric)
    alone = _CAN_LEAD.take(codes.take(starts - 1)) & _CAN_FOLLOW.take(codes.take(ends))
    starts, ends = starts[alone], ends[alone]
    suspects = starts[~_cleared(codes, starts, ends, long_doubles_fit)].tolist() if len(starts) else []
    # An exponent such as e-400 takes even a short number out of a double's range.
    signs = np.flatnonzero((codes[2:-3] == _MINUS) & ((codes[1:-4] | np.uint8(32)) == _E) & numeric[5:]) + 2
    for sign in signs[numeric[signs - 2] & numeric[signs + 1] & numeric[signs + 2]].tolist():
        start = sign - 2
        while start and numeric[start - 1]:
            start -= 1
        suspects.append(start)
    return [start for start in suspects if _is_rounded(codes, start, long_doubles_fit)]


def _long_runs(flags: Flags) -> tuple[Offsets, Offsets]:
    """Where runs of at least _SAFE_LENGTH flags start and end. The text's own ends are inside no number."""
    width = 1
    while width < _SAFE_LENGTH:
        flags, width = flags[:-width] & flags[width:], width * 2
    edges = np.flatnonzero(flags[:-1] != flags[1:])
    return edges[::2] + 1, edges[1::2] + _SAFE_LENGTH


def _cleared(codes: Codes, starts: Offsets, ends: Offsets, long_doubles_fit: bool) -> Flags:
    """Which of these long numbers are surely not rounded: integers, and doubles as a program prints them."""
    exponents, literal_ends = _exponents(codes, ends)
    literals = stretches(codes, starts, np.minimum(literal_ends, np.append(starts[1:], len(codes))))
    points = numbers(pc.find_substring(literals, "."), np.int32)
    is_cleared: Flags = (points < 0) & (literal_ends == ends)
    with suppress(pa.ArrowInvalid):
        doubles = literals.cast(pa.float64())
        if not long_doubles_fit:
            return is_cleared | true_flags(pc.equal(doubles.cast(pa.string()), literals))
        places = ends - starts - points - 1
        last_digits = sum((codes.take(ends - (1 + place)) - _ZERO).astype(np.int16) * 10**place for place in range(4))
        is_printed = _round_to(numbers(doubles, np.float64), places - exponents, np.asarray(last_digits))
        is_cleared |= is_printed & (points > 0) & (places >= 4)
    return is_cleared


def _exponents(codes: Codes, ends: Offsets) -> tuple[Offsets, Offsets]:
    """The exponent that follows each of these ends, or 0, and where it ends."""
    exponents = np.zeros(len(ends), np.int64)
    if not (going := (codes.take(ends) | np.uint8(32)) == _E).any():
        return exponents, ends
    sign = codes.take(ends + 1)
    ends = ends + going + (going & ((sign == _PLUS) | (sign == _MINUS)))
    while (going := going & ((digits := codes.take(ends) - _ZERO) < 10)).any():
        exponents += going * (np.minimum(exponents, 10**4) * 9 + digits)
        ends += going
    return np.where(sign == _MINUS, -exponents, exponents), ends


def _round_to(doubles: Doubles, places: Offsets, last_digits: Offsets) -> Flags:
    """Whether each double, rounded to that many places, ends in those four digits.

    It is the nearest to a number that does, so with up to 19 digits the two can differ only in those four.
    """
    index = places + _MOST_PLACES
    power = _POWERS_HIGH.take(index, mode="clip")
    with np.errstate(all="ignore"):
        product = doubles * power
        # Dekker's method gives what the product's rounding lost.
        (a, b), (c, d) = _halves(doubles), _halves(power)
        lost = (a * c - product) + a * d + b * c + b * d + doubles * _POWERS_LOW.take(index, mode="clip")
        whole = product.astype(np.uint64)
        ending = (whole - whole // np.uint64(10_000) * np.uint64(10_000)).view(np.int64)
        gap = (ending - last_digits) + (product - whole) + lost
        gap -= np.rint(gap / 10_000) * 10_000
        agrees: Flags = (np.abs(gap) < 0.4999) & (product < 1e19) & (np.abs(places) <= _MOST_PLACES)
    return agrees


def _halves(doubles: Doubles) -> tuple[Doubles, Doubles]:
    """Two parts so short that a product of any two is exact."""
    scaled = doubles * (2.0**27 + 1)
    high = scaled - (scaled - doubles)
    return high, doubles - high


def _is_rounded(codes: Codes, start: int, long_doubles_fit: bool) -> bool:
    match = _LITERAL.match(codes.data, start)
    number = match and read_fraction(match.group().decode())
    return isinstance(number, Number) and not (long_doubles_fit and number.as_double() is not None)
