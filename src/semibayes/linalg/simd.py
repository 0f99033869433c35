"""Four doubles in one SIMD register, for use inside kernels.

A cubic B-spline has four non-zeros a row. Numba does not vectorise loops that short, so these say it outright.
Offsets count elements of a C-contiguous float64 array of any shape, and are not bounds-checked.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic  # its stubs do not know that callers leave out the first argument

_VECTOR = ir.VectorType(ir.DoubleType(), 4)
_LANE = ir.IntType(32)


class _QuadType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="semibayes.Quad")


_QUAD = _QuadType()


@register_model(_QuadType)
class _QuadModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


def _holds_quads(array: Any) -> bool:
    return array.dtype == types.float64 and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=8, typ=_VECTOR)

    return (_QUAD(array, types.intp), generate) if _holds_quads(array) else None


@intrinsic
def store(_: Any, array: Any, offset: Any, quad: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=8)
        return context.get_dummy_value()

    return (types.none(array, types.intp, _QUAD), generate) if _holds_quads(array) else None


@intrinsic
def splat(_: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        quad = _VECTOR(ir.Undefined)
        for lane in range(4):
            quad = builder.insert_element(quad, arguments[0], _LANE(lane))
        return quad

    return _QUAD(types.float64), generate


@intrinsic
def madd(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(arguments[0], arguments[1], flags=["contract"])
        return builder.fadd(product, arguments[2], flags=["contract"])

    return _QUAD(_QUAD, _QUAD, _QUAD), generate


@intrinsic
def total(_: Any, quad: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b, c, d = (builder.extract_element(arguments[0], _LANE(lane)) for lane in range(4))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(_QUAD), generate


@intrinsic
def less(_: Any, left: Any, right: Any) -> Any:
    """An integer with a bit for each lane, which is set where left < right."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered("<", *arguments), ir.IntType(4)), ir.IntType(64))

    return types.int64(_QUAD, _QUAD), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the first bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate
