"""Eight doubles as one value. Numba does not put such a short, fixed loop in vector registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from ulara.kernels.words import pointer_into, primitive

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    pass


_LANES = _Lanes("Lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@primitive
def zeros(_typing: Any) -> Any:
    """Return a vector of zeros."""
    return _LANES(), lambda *_: _VECTOR(None)


@primitive
def add_scaled(_typing: Any, _total: Any, array: Any, _at: Any, _factor: Any) -> Any:
    """Return the total plus the array's eight values from `at`, each times a factor."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        total, values, at, factor = args
        source = builder.load(pointer_into(context, builder, array, values, at, _VECTOR), align=8)
        first = builder.insert_element(_VECTOR(None), factor, ir.IntType(32)(0))
        spread = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))
        return builder.fadd(total, builder.fmul(source, spread))

    return _LANES(_LANES, array, types.int64, types.float64), emit


@primitive
def store(_typing: Any, array: Any, _at: Any, _lanes: Any) -> Any:
    """Write the eight values from `at` on."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        values, at, lanes = args
        builder.store(lanes, pointer_into(context, builder, array, values, at, _VECTOR), align=8)
        return context.get_dummy_value()

    return types.none(array, types.int64, _LANES), emit
