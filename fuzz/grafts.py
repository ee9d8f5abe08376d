"""Mutations of program text that keep it Python, since few changes of bytes get past its parser."""

import ast
import warnings
from copy import deepcopy

import numpy as np

import finchlite as fl

#: What no generated program has. Each `_` stands for another expression.
_EXPRESSIONS = """
0; -1; 2**63; -2**63; 2**64; 10**400; 1e999; -0.0; 1j; 1e999j; True; None; ...; ''; 'csr'; b'x'; ()
[]; {}; [_]; (_,); (_, _); [*_]; {_: _}; {_}; f'{_}'; lambda: _; (x := _); [_ for i in _]; (yield _)
_[_]; _[_, _]; _[_:_]; _[_:][:_]; _[:]; _[()]; _[...]; _[None]; _[*_]; _.shape; _.dtype; _.T; _.nnz
_.real; _.ndim; _.size; _(); _(_); _(_, _); _(_, _, _); _(*_); _(**_); _(_, dtype=_); _(_, shape=_)
_(_, format=_); _(_, grain=_); _(_, order=_); -_; +_; ~_; not _; _ + _; _ - _; _ * _; _ / _; _ // _
_ % _; _ ** _; _ << _; _ >> _; _ & _; _ | _; _ ^ _; _ @ _; _ < _ < _; _ == _; _ is _; _ in _
_ and _; _ or _; _ if _ else _; fl; np; math; inf; nan; len(_); int(_); float(_); bool(_); abs(_)
complex(_, _); round(_); pow(_, _); min(_); max(_, _); range(_, _, _); where(_, _, _); bfloat16(_)
float32x8(_); int8x0(_); uint64(_); int4(_); broadcast(_, _); ramp(_, _, _); allocate(_, _)
join(_, _); shuffle(_, _, _, _); pair(_, _); pair_dot(_, _)
np.dtype(_); fl.Format(_); fl.astype(_, _); fl.unrolled(_, _); fl.parallel(_); fl.gallop(_)
'i4,(2,)f8'; 'M8[2s/3]'; 'm8[D/0]'; 'S0'; 'T'; 'O'; 'a'; 'V1'; '>c16'; 'int4'; 'int8'; [(_, _, _)]
"""
_STATEMENTS = """
pass; break; continue; return; return _; return _, _; _; assert _; assert _, _; del x; global x
x = y = _; x, y = _; x, y = _, _; x: _ = _; x: _; x[_] @= _; x.y = _; [x, *y] = _; raise _; x **= _
import numpy as x; import math.x; from x import y; fl = _; range = _; inf = _; resize(_, _)
"""
_BLOCKS = ["while _: pass", "for x, y in _: pass", "for () in _: pass", "def x(a=_): return a"]


def _parsed(text, mode="exec"):
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text, mode=mode)


def _listed(text):
    return [part.strip() for line in text.strip().splitlines() for part in line.split(";")]


class Grafter:
    """Replaces an expression or a statement by one from the examples, or by an odd one."""

    def __init__(self, examples):
        nodes = [node for text in examples for node in ast.walk(_parsed(text))]
        known = {
            kind: sorted({ast.unparse(x) for x in nodes if isinstance(x, kind)})
            for kind in (ast.expr, ast.stmt)
        }
        ufuncs = [name for name in dir(np) if isinstance(getattr(np, name), np.ufunc)]
        names = [f"fl.{name}" for name in fl.__all__] + [f"np.{name}" for name in ufuncs]
        calls = [name + rest for name in names for rest in ("", "(_)", "(_, _)")]
        odd = [*_listed(_EXPRESSIONS), "1" + "0" * 400]
        self.expressions = [known[ast.expr], calls, odd, odd, odd]
        self.statements = [known[ast.stmt], _listed(_STATEMENTS) + _BLOCKS]

    def mutated(self, rng, data):
        """The new text, or None if the old one is not Python."""
        try:
            tree = _parsed(data)
            own = [node for node in ast.walk(tree) if isinstance(node, ast.expr)]
            places = [(place, key) for place, key in _places(tree) if _is_code(place[key])]
            place, key = rng.choice(places)
            old = place[key]
            if isinstance(old, ast.expr):
                place[key] = self._expression(rng, [old] * len(own) + own, 2)
            else:
                new = _parsed(rng.choice(rng.choice(self.statements))).body[0]
                new = self._filled(rng, new, own, 2)
                place[key : key + 1] = rng.choice([[], [new], [new, old], [old, old]])
            return ast.unparse(tree).encode()
        except (IndexError, MemoryError, RecursionError, SyntaxError, ValueError):
            return None

    def _expression(self, rng, own, depth):
        if not depth or rng.random() < 0.4:
            return deepcopy(rng.choice(own))
        new = _parsed(rng.choice(rng.choice(self.expressions)), "eval")
        return self._filled(rng, new, own, depth - 1).body

    def _filled(self, rng, node, own, depth):
        for place, key in list(_places(node)):
            if isinstance(place[key], ast.Name) and place[key].id == "_":
                place[key] = self._expression(rng, own, depth)
        return node


def _is_code(node):
    return isinstance(node, ast.expr | ast.stmt)


def _places(tree):
    """Each field or item of a tree, as a dict or a list and the key that gives it."""
    for node in ast.walk(tree):
        for name, value in ast.iter_fields(node):
            if isinstance(value, list):
                yield from ((value, index) for index in range(len(value)))
            else:
                yield vars(node), name
