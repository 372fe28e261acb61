"""The JSON kernels against msgspec: python -m tests.kernels.json_fuzz [ROUNDS]

A kernel may decline a message, but what it converts must be right, and it may not decline the
usual ones. Run it with NUMBA_BOUNDSCHECK=1.
"""

import json
import math
import random
import struct
import sys
from decimal import Decimal
from functools import partial

import msgspec
from msgspec import msgpack

from ulara.kernels.json import converter, reader, writer

from_json = partial(converter.converted, reader.from_json)
to_json = partial(converter.converted, writer.to_json)

CHARACTERS = 'ab/ "\\\b\f\n\r\t\x00\x1f\x7f\x80é\u07ff\u0800\u2028€\ud7ff\ue000\uffff😀\U0010ffff'
PIECES = [
    *(bytes([byte]) for byte in b'{}[],:"\\ \n\x00\x1f\x0c019-+.eEu\x80\xc3\xed\xff'),
    *(b"null", b"true", b"false", b"NaN", b"\\ud83d", b"\\uDE00", b"\\u00e9", b"\\/", b"[" * 40),
    *(b"1e400", b"1e-400", b"-0", b"0" * 20, b"9" * 19, b"e99999999999999999999", b"\xed\xa0\x80"),
]
EDGES = [
    *(2.0**power for power in range(-1074, 1024)),
    *(float(f"{digits}e{power}") for digits in (1, 5, 9.5) for power in range(-323, 308)),
    sys.float_info.max,
]


def any_double(rng):
    number = struct.unpack("d", rng.randbytes(8))[0]
    return number if math.isfinite(number) else 0.0


def score(rng):
    number = rng.gauss() * 10 ** rng.randint(-8, 8)
    single = struct.unpack("f", struct.pack("f", number))[0]
    return rng.choice([number, single, round(number, rng.randrange(8))])


def text(rng):
    size = rng.choice([rng.randrange(20), rng.randrange(20), rng.randrange(240, 280)])
    return "".join(rng.choices(rng.choice(["abc", CHARACTERS]), k=size))


def value(rng, depth):
    kind = rng.randrange(6 if depth else 4)
    if kind == 4:
        return [value(rng, depth - 1) for _ in range(rng.choice([0, 1, 2, 3, 17 // depth**2]))]
    if kind == 5:
        return {text(rng): value(rng, depth - 1) for _ in range(rng.randrange(4))}
    whole = rng.randint(-(2**63), 10**19 - 1) >> rng.randrange(64)
    return [text(rng), score(rng), whole, rng.choice([None, True, False])][kind]


def unpacked(node, depth=0):
    if isinstance(node, bytes):
        assert depth == 3
        node = msgpack.decode(node)
    if isinstance(node, dict):
        return {key: unpacked(each, depth + 1) for key, each in node.items()}
    return [unpacked(each, depth + 1) for each in node] if isinstance(node, list) else node


def check_reading(texts, *, may_decline):
    """Return how many were converted. `repr` tells 1 from 1.0, and 0.0 from -0.0."""
    converted = from_json(texts)
    for given, result in zip(texts, converted, strict=True):
        if result or not may_decline:
            assert result, given
            assert repr(unpacked(msgpack.decode(result))) == repr(msgspec.json.decode(given)), given
    return sum(map(bool, converted))


def check_writing(values):
    for given, result in zip(values, to_json(list(map(msgpack.encode, values))), strict=True):
        assert result == msgspec.json.encode(given), (given, result)


def damaged(rng, given):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(given) + 1)
        rest = given[at + rng.choice([0, 0, 1, 1, 3, len(given)]) :]
        given = given[:at] + rng.choice([b"", *PIECES]) + rest
    return given


def near_tie(rng):
    """A decimal of up to 20 digits that is about halfway between two doubles."""
    number = abs(rng.choice([any_double(rng), score(rng), float(rng.getrandbits(56))])) / 2
    tie = (Decimal(number) + Decimal(math.nextafter(number, math.inf))) / 2
    return f"{tie:.{rng.randrange(20)}E}"


def check_round(rng):
    messages = [{text(rng): value(rng, 4), "a": [{"b": value(rng, 1)}]} for _ in range(100)]
    check_writing(messages)
    texts = [
        *map(msgspec.json.encode, messages),
        *(json.dumps(each, indent=rng.choice([None, 1, "\t"])).encode() for each in messages),
    ]
    check_reading(texts, may_decline=False)
    broken = [damaged(rng, each) for each in rng.choices(texts, k=1000)]
    short = [b'{"a":%b}' % b"".join(rng.choices(PIECES, k=rng.randrange(5))) for _ in range(1000)]
    assert check_reading([each for each in broken + short if 0 not in each], may_decline=True) > 0
    check_reading([rng.choice(texts) + b"\0" + rng.choice(texts), *texts[:9]], may_decline=True)
    # Only the last message of a call lies at the end of the buffer.
    for each in broken[:200] + short[:200]:
        check_reading([each[: rng.randrange(len(each) + 1)]], may_decline=True)
    doubles = [any_double(rng) for _ in range(1000)] + [score(rng) for _ in range(1000)]
    check_writing(doubles)
    decimals = [*map(repr, doubles), *(near_tie(rng) for _ in range(1000))]
    assert check_reading([f'{{"a":{each}}}'.encode() for each in decimals], may_decline=True) > 2800


def check_edges():
    near = [math.nextafter(each, toward) for each in EDGES[:-1] for toward in (0, math.inf)]
    doubles = [0.0, -0.0, *EDGES, *near]
    check_writing([*doubles, 2**64 - 1, -(2**63), "", [], {}])
    check_reading([b'{"a":%r}' % each for each in doubles], may_decline=True)
    # These grow the most, and each is converted alone so that the buffer has no room to spare.
    for member in (b"1", b"[]", b"[1]", b'""', b"[[[1]]]"):
        for shape in (b'{"a":[%b]}', b'{"a":[[%b]]}', b'{"a":[[[%b]]]}'):
            check_reading([shape % b",".join([member] * 5000)], may_decline=False)
    for member in (False, None, "\x00" * 99, -1e-300 / 3, -32, [], {}):
        check_writing([[member] * 5000])
        check_writing([member])
    assert from_json([b"", b"1", b'{"a":' + b"[" * 9999, b'{"a":"\\', b"{}{}"]) == [b""] * 5
    nested = json.loads("[" * 99 + "]" * 99)
    rare = [b"bytes", {1: 2}, [math.nan], [-math.inf], msgpack.Ext(1, b"x"), nested]
    assert to_json(list(map(msgpack.encode, [*rare, "next"]))) == [b""] * len(rare) + [b'"next"']


if __name__ == "__main__":
    check_edges()
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 5):
        check_round(random.Random(seed))
