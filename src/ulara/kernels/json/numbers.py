"""JSON's numbers, whose digits are read and written eight at a time."""

import numpy as np

from ulara.kernels import wire
from ulara.kernels.compiled import Bytes, inlined, signed, unsigned
from ulara.kernels.json import floats
from ulara.kernels.words import (
    between,
    leading_zeros,
    load,
    store,
    swapped,
    trailing_zeros,
)

_MINUS, _PLUS, _POINT, _ZERO, _E = b"-+.0e"
_LOWER_CASE = 0x20
_ZEROS, _ZERO_POINT = (int.from_bytes(word, "little") for word in (b"00000000", b"0.000000"))
_MOST_DIGITS = 19
_TENS = np.array([10**power for power in range(_MOST_DIGITS + 1)], np.uint64)
_SIGN_BIT = -(2**63)


@inlined
def _append(number: int, word: int, count: int) -> tuple[int, bool]:
    """Append a word's first digits to an unsigned number, and say whether they fit."""
    # The other bytes are shifted out, in two steps because a shift by 64 is undefined. Each
    # multiplication then joins neighbours, into numbers of two, four and eight digits.
    word = (word ^ _ZEROS) << 32 - 4 * count << 32 - 4 * count
    word = (word * (10 << 8 | 1) >> 8) & 0x00FF00FF00FF00FF
    word = (word * (100 << 16 | 1) >> 16) & 0x0000FFFF0000FFFF
    word = word * (10000 << 32 | 1) >> 32
    fits = unsigned(number) < _TENS[unsigned(_MOST_DIGITS - count)]
    return number * signed(_TENS[unsigned(count)]) + word, fits


@inlined
def _read_digits(text: bytearray, at: int, number: int) -> tuple[int, int]:
    """Append digits to an unsigned number. The position is `WRONG` for none, or too many."""
    count = trailing_zeros(~between(text, at, _ZERO, _ZERO + 9))
    number, fits = _append(number, load(text, at), min(count, 8))
    # A double has 15 to 17 digits at random, so a loop would often be mispredicted.
    if count > 8:
        number, second = _append(number, load(text, at + 8), min(count - 8, 8))
        number, third = _append(number, load(text, at + 16), min(max(count - 16, 0), 8))
        fits &= second & third
    return number, at + count if fits and 0 < count <= 24 else wire.WRONG


@inlined
def read_number(text: bytearray, at: int, output: Bytes, to: int) -> tuple[int, int]:
    """Convert the number at `at` to MessagePack. Return where both end, or `WRONG` first."""
    is_negative = text[unsigned(at)] == _MINUS
    start = at + is_negative
    digits, at = signed(text[unsigned(start)]) - _ZERO, start + 1
    if not 0 <= digits <= 9:
        return wire.WRONG, to
    # Most scores have one digit before the point, and no digit may follow a leading zero.
    if _ZERO <= text[unsigned(at)] <= _ZERO + 9 and digits:
        digits, at = _read_digits(text, at, digits)
    whole_end, power = at, 0
    if at != wire.WRONG and text[unsigned(at)] == _POINT:
        digits, at = _read_digits(text, at + 1, digits)
        power = whole_end + 1 - at
    if at != wire.WRONG and text[unsigned(at)] | _LOWER_CASE == _E:
        sign = text[unsigned(at + 1)]
        exponent, at = _read_digits(text, at + 1 + (sign == _MINUS or sign == _PLUS), 0)
        at = at if unsigned(exponent) < unsigned(2**16) else wire.WRONG
        power += -exponent if sign == _MINUS else exponent
    if at == whole_end:
        tag, word = (wire.INT64, -digits) if is_negative else (wire.UINT64, digits)
        is_declined = is_negative and digits < 0
    else:
        bits = floats.nearest_double(digits, power)
        tag, word = wire.FLOAT64, bits | _SIGN_BIT * is_negative
        is_declined = bits == floats.DECLINED
    output[unsigned(to)] = tag
    store(output, to + 1, swapped(word))
    return wire.WRONG if is_declined else at, to + 9


@inlined
def _eight_digits(number: int) -> int:
    """Spread a number below 10⁸ over a word, with a digit in each byte and the first one lowest."""
    # The multiplications and shifts divide all parts at once, by 10,000, by 100 and by 10.
    high = number * 109951163 >> 40
    word = high | (number - high * 10000) << 32
    high = (word * 10486 >> 20) & 0x0000007F0000007F
    word = high | (word - high * 100) << 16
    high = (word * 103 >> 10) & 0x000F000F000F000F
    return high | (word - high * 10) << 8


@inlined
def write_integer(magnitude: int, is_negative: bool, output: Bytes, to: int) -> int:
    """Write an unsigned number after its sign, and return where it ends."""
    output[unsigned(to)] = _MINUS
    to, count = to + is_negative, 1
    while count <= _MOST_DIGITS and magnitude >= _TENS[unsigned(count)]:
        count += 1
    for place in range(to + count - 1, to - 1, -1):
        output[unsigned(place)] = unsigned(_ZERO) + magnitude % unsigned(10)
        magnitude //= unsigned(10)
    return to + count


@inlined
def write_float(bits: int, output: Bytes, to: int) -> int:
    """Write a finite double just as msgspec does, and return where it ends."""
    output[unsigned(to)] = _MINUS
    to, bits = to + (bits < 0), bits & ~_SIGN_BIT
    store(output, to, _ZERO_POINT)
    if bits == 0:
        return to + 3
    digits, power = floats.shortest_decimal(bits)
    while digits < 10**15:
        digits, power = digits * 10, power - 1
    # From here on there are exactly 17 digits, of which `whole` come before the point.
    digits, whole = (digits * 10, power + 16) if digits < 10**16 else (digits, power + 17)
    head = signed(unsigned(digits) // unsigned(10**8))
    first = signed(unsigned(head) // unsigned(10**8))
    middle, last = _eight_digits(head - first * 10**8), _eight_digits(digits - head * 10**8)
    count: int = 17 - (leading_zeros(last) + (0 if last else leading_zeros(middle)) >> 3)
    is_small = -5 < whole <= 0
    start = to + 2 - whole if is_small else to + 1
    output[unsigned(start)] = _ZERO + first
    store(output, start + 1, middle + _ZEROS)
    store(output, start + 9, last + _ZEROS)
    if is_small:
        return start + count
    point = to + whole if 0 < whole <= 16 else to + 1
    for place in range(to, point):
        output[unsigned(place)] = output[unsigned(place + 1)]
    output[unsigned(point)] = _POINT
    if 0 < whole <= 16:
        return max(start + count, point + 2)
    to = start + count if count > 1 else point
    output[unsigned(to)] = _E
    return write_integer(unsigned(abs(whole - 1)), whole < 1, output, to + 1)
