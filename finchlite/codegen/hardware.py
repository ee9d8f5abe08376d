"""What machines have and NumPy lacks. Expansions end in these operations, which backends spell."""

from typing import Any

import numpy as np

from finchlite.algebra import ops
from finchlite.algebra.ftypes import element_type, number
from finchlite.algebra.narrow import NARROW_FORMATS
from finchlite.algebra.operator import Operator, Signature, Types, common, selection


def _machine(name: str, rule: Any = common, arity: int = 2) -> Operator:
    return Operator(name, NotImplemented, arity, rule)


def _reinterpretation(name: str, kind: str) -> Operator:
    def rule(types: Types) -> Signature:
        return Signature(types, number(np.dtype(f"{kind}{types[0].dtype.itemsize}")))

    return _machine(name, rule, 1)


def _giving(name: str, dtype: Any) -> Operator:
    return _machine(name, lambda types: Signature(types, number(element_type(dtype))), 1)


# What hardware does. Each is undefined for the operands that NumPy treats specially.
quotient, modulus = _machine("quotient"), _machine("modulus")
shift_left, shift_right = _machine("shift_left"), _machine("shift_right")
make_complex = ops.make_complex
#: C's `cpow`, without NumPy's special cases.
complex_power = _machine("pow")
#: C's `casin` and `catanh`, which on Windows need correcting.
complex_asin, complex_atanh = _machine("asin", arity=1), _machine("atanh", arity=1)
#: The same bits, as the unsigned integer or the float of their size.
as_unsigned, as_float = _reinterpretation("as_unsigned", "u"), _reinterpretation("as_float", "f")
#: The integer part of a float, as int32 or int64.
as_integer = {np.dtype(dtype): _giving("as_integer", dtype) for dtype in (np.int32, np.int64)}
#: The same bits as a narrow type, from the unsigned integer of its size.
as_narrow = {name: _giving("as_narrow", name) for name in NARROW_FORMATS}
#: Between float16 and float32, for a target that has the instructions.
from_half, to_half = _giving("from_half", np.float32), _giving("to_half", np.float16)
#: Of `(rare, usual, x)`: the C library's function of `x` where `rare` holds, and else `usual`.
#: It is the one operation that branches: the library is called only if some lane needs it.
library_where = {op: _machine(op.name, selection, 3) for op in (ops.sin, ops.cos, ops.tan)}
