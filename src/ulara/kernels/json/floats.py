"""Exact conversions between doubles and decimals, which are digits times a power of ten."""

import numpy as np

from ulara.kernels.compiled import inlined, signed, unsigned
from ulara.kernels.words import leading_zeros, wide_product

DECLINED = -1
_MOST_POWER = 324
_FRACTION_BITS, _BIAS, _LARGEST_EXPONENT = 52, 1023, 2046
_HIDDEN_BIT = 1 << _FRACTION_BITS


def _leading_bits(power: int) -> tuple[int, int]:
    scaled: int = (10 ** max(power, 0) << 1280) // 10 ** max(-power, 0)
    return divmod(scaled >> (scaled.bit_length() - 128), 2**64)


# The first 128 bits of each power of ten, rounded down, as two words.
_HIGH, _LOW = np.array(
    [_leading_bits(power) for power in range(-_MOST_POWER, _MOST_POWER + 1)], np.uint64
).T.astype(np.int64, order="C")


@inlined
def _binary_exponent(power: int) -> int:
    """Return the base-2 logarithm of a power of ten, rounded down."""
    return (power * 1741647) >> 19


@inlined
def _scaled(word: int, power: int, excess: int) -> tuple[int, int]:
    """Multiply by a power of ten's leading bits plus `excess`, and return the top two words."""
    row = unsigned(power + _MOST_POWER)
    high, low = wide_product(word, _HIGH[row])
    carried = wide_product(word, _LOW[row] + excess)[0]
    return high + (unsigned(low + carried) < unsigned(low)), low + carried


@inlined
def nearest_double(digits: int, power: int) -> int:
    """Return the bits of the double nearest to a decimal, by the method of Eisel and Lemire.

    A tie is `DECLINED`, and so is a number outside the range of normal doubles.
    """
    if digits == 0 or abs(power) > _MOST_POWER:
        return DECLINED if digits else 0
    zeros: int = leading_zeros(digits)
    high, low = _scaled(digits << zeros, power, 0)
    spare = 10 + (high < 0)
    rest, half = high & ((1 << spare) - 1), 1 << (spare - 1)
    exponent = _binary_exponent(power) + _BIAS + _FRACTION_BITS + 1 + spare - zeros
    # The product may be too low by up to two units of `low`, which matters only beside a tie.
    is_tie = (low == 0 and rest == half) or (-2 <= low < 0 and rest == half - 1)
    if is_tie or not 0 < exponent < _LARGEST_EXPONENT:
        return DECLINED
    significand = signed(unsigned(high) >> unsigned(spare)) + (rest >= half)
    return ((exponent - 1) << _FRACTION_BITS) + significand


@inlined
def _rounded_to_odd(word: int, power: int) -> int:
    high, low = _scaled(word, power, 1)
    return high | (unsigned(low) > unsigned(1))


@inlined
def shortest_decimal(bits: int) -> tuple[int, int]:
    """Return the shortest decimal that reads back as a positive, finite double.

    This is Giulietti's Schubfach method. The digits may end in zeros.
    """
    biased, fraction = bits >> _FRACTION_BITS, bits & (_HIDDEN_BIT - 1)
    significand = fraction | _HIDDEN_BIT if biased else fraction
    exponent = max(biased, 1) - _BIAS - _FRACTION_BITS
    # Below a power of two, the doubles lie twice as close together.
    is_uneven = signed(fraction == 0 and biased > 1)
    # This is the base-10 logarithm of the gap between doubles here, rounded down.
    power = (exponent * 1262611 - 524031 * is_uneven) >> 22
    shift, is_odd = exponent + _binary_exponent(-power) + 1, significand & 1
    # The double, and the range that rounds to it, in quarters of the last digit.
    value = _rounded_to_odd(4 * significand << shift, -power)
    least = _rounded_to_odd((4 * significand - 2 + is_uneven) << shift, -power) + is_odd
    most = _rounded_to_odd((4 * significand + 2) << shift, -power) - is_odd
    digits = value >> 2
    tens = signed(unsigned(digits) // unsigned(10)) * 10
    is_nearer_above = (value & 3) + (digits & 1) > 2
    digits += (least > 4 * digits) | (is_nearer_above & (4 * digits + 4 <= most))
    # The range holds at most one multiple of ten, which is a digit shorter.
    digits = tens if least <= 4 * tens else digits
    return tens + 10 if 4 * tens + 40 <= most else digits, power
