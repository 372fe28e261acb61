"""Operations on 64-bit words, for which Python has no spelling."""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ulara.kernels.compiled import inlined
from ulara.kernels.numba_internals import element_pointer

BLOCK = 16
_WORD, _BLOCK = ir.IntType(64), ir.VectorType(ir.IntType(8), BLOCK)
_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - 2**64
_PI = 0x243F6A8885A308D3


def primitive(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Define an operation in LLVM. `typer` returns its signature and a function that emits it."""
    return cast("Callable[..., Any]", intrinsic(typer))


def pointer_into(
    context: Any, builder: Any, kind: Any, buffer: Any, at: Any, value: Any = _WORD
) -> Any:
    """Emit a pointer to a word in a buffer of bytes, or to a vector of any buffer's elements."""
    pointer = element_pointer(context, builder, kind, buffer, at, getattr(value, "count", 8))
    return builder.bitcast(pointer, value.as_pointer())


@primitive
def load(_typing: Any, buffer: Any, _at: Any) -> Any:
    """Read the eight bytes at any offset as a little-endian word."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(pointer_into(context, builder, buffer, *args), align=1)

    return types.int64(buffer, types.int64), emit


@primitive
def store(_typing: Any, buffer: Any, _at: Any, _word: Any) -> Any:
    """Write a word at any offset, little-endian."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        builder.store(args[2], pointer_into(context, builder, buffer, *args[:2]), align=1)
        return context.get_dummy_value()

    return types.none(buffer, types.int64, types.int64), emit


@primitive
def same_block(_typing: Any, buffer: Any, _a: Any, _b: Any) -> Any:
    """Whether the `BLOCK` bytes at two offsets are equal."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        a, b = (
            builder.load(pointer_into(context, builder, buffer, args[0], at, _BLOCK), align=1)
            for at in args[1:]
        )
        differences = builder.bitcast(builder.icmp_unsigned("!=", a, b), ir.IntType(BLOCK))
        return builder.icmp_unsigned("==", differences, differences.type(0))

    return types.boolean(buffer, types.int64, types.int64), emit


def _unary(signature: Any, operation: Callable[[Any, Any], Any]) -> Any:
    return signature, lambda _context, builder, _signature, args: operation(builder, args[0])


@primitive
def swapped(_typing: Any, _word: Any) -> Any:
    """The word with its bytes in the other order."""
    return _unary(types.int64(types.int64), ir.IRBuilder.bswap)


@primitive
def bits_of(_typing: Any, _number: Any) -> Any:
    """A double's bits."""
    return _unary(types.int64(types.float64), lambda builder, x: builder.bitcast(x, _WORD))


@primitive
def as_double(_typing: Any, _word: Any) -> Any:
    """The double with these bits."""
    return _unary(
        types.float64(types.int64), lambda builder, x: builder.bitcast(x, ir.DoubleType())
    )


@primitive
def as_single(_typing: Any, _word: Any) -> Any:
    """The single-precision number with these 32 bits."""
    return _unary(types.float32(types.int32), lambda builder, x: builder.bitcast(x, ir.FloatType()))


@primitive
def wide_product(_typing: Any, _a: Any, _b: Any) -> Any:
    """The high and the low word of the product of two words, which are taken as unsigned."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(args[0], wide), builder.zext(args[1], wide))
        words = [builder.trunc(each, _WORD) for each in (builder.lshr(product, wide(64)), product)]
        return context.make_tuple(builder, signature.return_type, words)

    return types.UniTuple(types.int64, 2)(types.int64, types.int64), emit


@inlined
def _folded_product(a: int, b: int) -> int:
    high, low = wide_product(a, b)
    return high ^ low  # type: ignore[no-any-return]


@inlined
def mixed(digest: int, word: int) -> int:
    """Extend a hash by one word. Checkpoints store its results, so it must not change."""
    return _folded_product(digest ^ word ^ _PI, _GOLDEN_RATIO)


@inlined
def mixed_pair(digest: int, first: int, second: int) -> int:
    """Extend a hash by two words with one multiplication.

    A factor of zero would erase the hash, but neither constant is valid UTF-8, so no id is one.
    """
    return _folded_product(first ^ _GOLDEN_RATIO, second ^ _PI ^ digest)


@inlined
def extended(digest: int, word: int) -> int:
    """Extend a hash in a long loop. Mixing ignores the hash so far, so the steps can overlap."""
    return digest * _GOLDEN_RATIO + mixed(0, word)
