"""How loops are compiled with Numba, and the machine instructions that they need."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])
instruction: Callable[[Any], Callable[..., Any]] = intrinsic
"""Makes a function that emits LLVM code callable from a kernel, without its first argument."""

# The types of a kernel's arguments.
INT, WORD = types.int64, types.uint64
INTS, WORDS, INDEX = (types.Array(each, 1, "C", readonly=True) for each in (INT, WORD, types.int32))
REGIONS = INTS, INDEX, WORDS


def kernel(*argument_types: Any) -> Callable[[Function], Function]:
    """Compile a function at its first call, for these types alone. It runs without the GIL and checks no bounds.

    One signature means that no shape or stride compiles it again, and that ranks which fill Numba's cache at the same
    time all write the same file.
    """

    def decorate(function: Function) -> Function:
        @cache
        def compiled() -> Any:
            try:
                return numba.njit(argument_types, nogil=True, cache=True)(function)
            except (RuntimeError, OSError):
                # There is no folder that the cache can be written to, or the disk is full.
                return numba.njit(argument_types, nogil=True)(function)

        return cast(Function, wraps(function)(lambda *arguments: compiled()(*arguments)))

    return decorate


@instruction
def popcount(_: Any, word: Any) -> Any:
    """The number of set bits."""
    return INT(WORD), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@instruction
def trailing_zeros(_: Any, word: Any) -> Any:
    """The place of the lowest set bit."""
    return INT(WORD), lambda context, builder, signature, arguments: builder.cttz(arguments[0], ir.IntType(1)(0))


@instruction
def bit_length(_: Any, word: Any) -> Any:
    """The place above the highest set bit."""
    return INT(WORD), lambda context, builder, signature, arguments: builder.sub(
        ir.IntType(64)(64), builder.ctlz(arguments[0], ir.IntType(1)(0))
    )


@instruction
def prefetch(_: Any, data: Any, byte: Any) -> Any:
    """Ask for a byte to be brought into the cache. It is only a hint, so it may lie beyond the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.gep(context.make_array(data)(context, builder, arguments[0]).data, [arguments[1]])
        int32 = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        for_reading, into_second_level, as_data = int32(0), int32(2), int32(1)
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(hint, [address, for_reading, into_second_level, as_data])

    return types.void(data, INT), generate


def lane_comparison(bits: int) -> Any:
    """An instruction that loads 64 numbers of so many bits from any address, and flags those that differ from a value.

    It is called as `differ(data, byte, significant, value)`. Only the `significant` bits of each number are compared.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = ir.VectorType(ir.IntType(bits), 64)

        def in_all_lanes(word: Any) -> Any:
            first = builder.insert_element(lanes(None), builder.trunc(word, lanes.element), ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), 64)(None))

        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        loaded = builder.load(builder.bitcast(builder.gep(data, [arguments[1]]), lanes.as_pointer()), align=1)
        flags = builder.icmp_unsigned(
            "!=", builder.and_(loaded, in_all_lanes(arguments[2])), in_all_lanes(arguments[3])
        )
        return builder.bitcast(flags, ir.IntType(64))

    return instruction(lambda _, data, byte, significant, value: (WORD(data, INT, WORD, WORD), generate))
