"""The record of a trace, and the Python function that replays it.

A replay has two parts. The prologue reads outside state and checks guards. It changes nothing, so
it can give up at any point. The body then runs plans and effects, in order. A value that only the
body computes is called late: Python cannot branch on it while tracing.
"""

import linecache
import re
import sys
import traceback
import weakref
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations, count
from types import FrameType
from typing import Any, Protocol

from finchlite import config
from finchlite.arrays.tracer import tracing
from finchlite.errors import FinchError, Position, TraceError
from finchlite.logic.terms import Term
from finchlite.symbolic.expressions import Expression
from finchlite.symbolic.linear import Linear

#: What a replay returns if one of its guards fails.
MISS: Any = object()
#: The memory of every array that comes from outside. Any two of them may overlap.
OUTSIDE = "outside"
VARIABLE = re.compile(r"\bv\d+\b")

#: A statement of the body. From the variables that later ones use, it gives its lines, if any.
Statement = Callable[[set[str]], list[str]]
#: Takes the arguments, the keyword arguments and the options in force.
Replay = Callable[[tuple[Any, ...], dict[str, Any], config.Options], Any]


@dataclass
class Source:
    """What is known of a variable that terms read."""

    #: Variables with the same memory may overlap. None for a number.
    memory: str | None = None
    is_late: bool = False
    #: Whether it is an array among the arguments, whose values are expected to differ each time.
    is_argument: bool = False
    #: Whether guards fix its strides and format.
    is_guarded: bool = True
    #: The term that it is computed from, if it has no value while tracing.
    term: Term | None = None

    @property
    def is_freed(self) -> bool:
        """Whether the replay lets go of it after its last use."""
        return self.is_late and self.term is not None


class Signal(BaseException):
    """It unwinds traced code, which cannot catch it."""


class Restart(Signal):
    """The trace has added to its hints, and begins again."""


@dataclass
class Hints:
    """What earlier attempts to trace a call have found out."""

    #: The loops that are unrolled, and the branches that are decided by a guard.
    static: set[Hashable] = field(default_factory=set)
    #: The lists that compiled loops change, by where they are made or by their ids.
    late_lists: set[Hashable] = field(default_factory=set)
    #: Whether variables that exchange arrays from outside may do so without copying.
    swaps_outside_arrays: bool = True
    #: Whether the whole function is one region.
    is_one_region: bool = False
    #: Whether a function that is differentiated gets copies of its arguments, to update them.
    copies_arguments: bool = False


@dataclass
class Scope:
    """A block of the program, with what is known at its end."""

    #: None outside compiled loops and branches.
    statements: list[Any] | None = None
    #: Forms that are not negative.
    known: tuple[Linear, ...] = ()
    #: The variable that has the value of each expression.
    bound: dict[Expression, str] = field(default_factory=dict)
    #: For each buffer that may stand for another array: when it does, and that array.
    mirrors: dict[str, list[tuple[Any, Any]]] = field(default_factory=dict)
    #: The conditions that have been checked.
    checked: set[Expression] = field(default_factory=set)

    def inner(self, statements: list[Any] | None) -> "Scope":
        return Scope(
            statements, self.known, self.bound.copy(), self.mirrors.copy(), {*self.checked}
        )


class Mutable(Protocol):
    def _stores(self, real: Callable[[Any], str]) -> Iterable[str]:
        """The lines that pass on the changes made since the last time. `real` spells a value."""


class Tape(ABC):
    #: A `Solver`, a `Flow`, a `History`, and a `Region` while a loop or a branch is compiled.
    solver: Any
    flow: Any
    history: Any
    region: Any = None
    #: A `Memory`, and the methods through which arrays reach the modules that import them.
    memory: Any
    attempt: Callable[..., Any]
    native: Callable[..., Any]
    numeric: Callable[..., Any]
    get_item: Callable[..., Any]
    set_item: Callable[..., Any]

    def __init__(self, hints: Hints) -> None:
        self.hints, self.scope = hints, Scope()
        #: The value of each constant and, while tracing, that of each variable.
        self.values: dict[str, Any] = {}
        self.sources: dict[Hashable, Source] = {}
        self.body: list[Statement] = []
        #: The stand-ins whose changes have to reach the objects that they stand for.
        self.mutables: list[Mutable] = []
        #: The memory that the body has written so far.
        self.written: set[str] = set()
        #: The first refusal. It stands even if the traced function catches it.
        self.refusal: TraceError | None = None
        #: The late variables whose values the first refusal was about.
        self.needed: frozenset[str] = frozenset()
        #: A replay is of no more use once one of these is dead.
        self.weak_references: list[weakref.ref[Any]] = []
        self.number_steps = 0
        #: The terms that plans compute, and whether the function also has routines or effects.
        self.computed: list[Term] = []
        self.has_calls = False
        self._prologue: list[str] = []
        self._constants: dict[int, str] = {}
        self._reads: dict[str, str] = {}
        self._guards: set[str] = set()
        self._numbers = count()
        #: By the id of a real object, its variable and its stand-in. And the other way around.
        self._stand_ins: dict[int, tuple[str, Any]] = {}
        self._origins: dict[int, tuple[str, Any]] = {}
        self._distinct: dict[type, list[str]] = defaultdict(list)

    @abstractmethod
    def stand_in(self, name: str, is_argument: bool = False) -> Any:
        """What the traced function sees in place of a variable's value. Its type is guarded."""

    @abstractmethod
    def late(self, name: str, example: Any, shape: Any = None) -> Any:
        """The stand-in for a variable of the body, whose value will be like the example."""

    @abstractmethod
    def routine(self, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        """Call a function that has no effects in the prologue, on real values."""

    @abstractmethod
    def effect(
        self,
        function: Any,
        arguments: Any,
        options: dict[str, Any],
        writes: Sequence[Any] = (),
        *,
        retains: bool = True,
    ) -> str:
        """Call a function in the body, on real values. It updates the arrays in `writes`.

        With `retains`, it may keep its arguments.
        """

    @abstractmethod
    def text(self, function: Callable[..., str], *arguments: Any) -> str:
        """A placeholder for the text that a function makes of values that are not known yet."""

    @abstractmethod
    def example(self, value: Any) -> Any:
        """A copy of what a value might be when it is real."""

    @abstractmethod
    def has_changed_state(self) -> bool:
        """Whether the function has updated an outside array or object so far."""

    @abstractmethod
    def bind(self, value: Expression, example: Any) -> str:
        """A variable for a scalar expression, which reads no memory."""

    @abstractmethod
    def require(
        self, condition: Expression, error: type[FinchError], message: str, *values: Expression
    ) -> None:
        """Check a late condition. The values fill each `{}` of the message."""

    @abstractmethod
    def scalar(self, array: Any) -> Any:
        """The stand-in for the only element of an array."""

    def is_early(self, names: Iterable[str]) -> bool:
        return not any(self.sources[name].is_late for name in names)

    def variable(self) -> str:
        return f"v{next(self._numbers)}"

    def constant(self, value: Any) -> str:
        if id(value) not in self._constants:
            self._constants[id(value)] = name = f"c{len(self._constants)}"
            self.values[name] = value
        return self._constants[id(value)]

    def call_text(self, function: Any, *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def spelled_call(
        self, function: Any, arguments: Any, options: dict[str, Any], spell: Callable[[Any], str]
    ) -> str:
        named = [f"**{{{self.constant(key)}: {spell(x)}}}" for key, x in options.items()]
        return self.call_text(function, *map(spell, arguments), *named)

    def read(self, expression: str, *, is_shared: bool = True) -> str:
        """Evaluate an expression now, and again in each prologue. Gives its variable."""
        if not is_shared or expression not in self._reads:
            value, name = self._evaluated(expression), self.variable()
            self.values[name], self._reads[expression] = value, name
            self._prologue.append(f"{name} = {expression}")
        return self._reads[expression]

    def test(self, condition: str) -> bool:
        """Whether a condition holds now. The replay is used only while the answer is the same."""
        holds = bool(self._evaluated(condition))
        self.guard(condition if holds else f"not ({condition})")
        return holds

    def guard(self, condition: str) -> None:
        if condition not in self._guards:
            self._guards.add(condition)
            self._prologue.append(f"if not ({condition}): return MISS")

    def guard_type(self, name: str) -> None:
        if name.startswith("v"):
            self.guard(f"type({name}) is {self.constant(type(self.values[name]))}")

    def guard_identity(self, name: str) -> None:
        if name.startswith("v"):
            self.guard(f"{name} is {self.constant(self.values[name])}")

    def _evaluated(self, expression: str) -> Any:
        try:
            with tracing(None):
                return eval(expression, {"options": config.current()}, self.values)
        except Exception as error:  # the function may catch it, and so depends on it
            self.guard(self.call_text(_raises, f"lambda: {expression}", self.constant(type(error))))
            raise

    def known(self, name: str) -> Any:
        """The stand-in of an object that was also reached in another way, or else MISS."""
        if (found := self._stand_ins.get(id(self.values[name]))) is None:
            return MISS
        if found[0] != name:
            self.guard(f"{name} is {found[0]}")
        return found[1]

    def remember(self, name: str, stand_in: Any, *, distinct_as: type | None = None) -> Any:
        """Objects that are distinct now, and of the same `distinct_as`, have to stay distinct."""
        self._stand_ins[id(self.values[name])] = self._origins[id(stand_in)] = name, stand_in
        if distinct_as:
            self._distinct[distinct_as].append(name)
        return stand_in

    def origin(self, stand_in: Any) -> str | None:
        """The variable of the object that a stand-in was made for."""
        return self._origins.get(id(stand_in), (None,))[0]

    def assign(self, expression: str, *, is_effect: bool = False) -> str:
        """Evaluate an expression in the body. It is left out if it is pure and not used."""
        self.history.assigned(name := self.variable(), expression)
        self.body.append(lambda used: [f"{name} = {expression}"] * (is_effect or name in used))
        return name

    def emit(self, lines: list[str]) -> None:
        self.body.append(lambda _: lines)

    def unpack(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> list[str]:
        """A variable for each argument, those given by keyword last."""
        names = [self.variable() for _ in arguments]
        self.values.update(zip(names, arguments, strict=True), keywords=keywords)
        self._prologue.append(f"[{', '.join(names)}] = arguments")
        self.guard(f"options.backend == {self.constant(config.current().backend)}")
        self.guard(f"[*keywords] == {self.constant([*keywords])}" if keywords else "not keywords")
        return names + [self.read(f"keywords[{self.constant(name)}]") for name in keywords]

    def refuse(self, message: str) -> TraceError:
        error = TraceError(message, user_position())
        self.refusal = self.refusal or error
        return error

    def refuse_late(self, names: Iterable[str]) -> TraceError:
        self.needed = self.needed if self.refusal else frozenset(names)
        return self.refuse(
            "this value is only known when the function runs, but Python needs it while fl.jit "
            "traces: as an axis, an index into a list, a key or the like. Use an array in place of "
            "the list, or np.where. To loop or branch on it, the function must be in a file or a "
            "notebook, and must not be a generator"
        )

    def refuse_effect(self, what: str) -> TraceError:
        return self.refuse(
            f"fl.jit cannot repeat {what} at each call. Do that outside the function, and pass in "
            "or return the values that it needs"
        )

    def function(self, parameters: Sequence[str], trace: Callable[[], str]) -> str:
        """A variable for a function that the replay makes, and that may be called after it.

        `trace` adds the function's statements, and gives its result.
        """
        outer, self.body = self.body, []
        known, result = {*map(str, self.sources)}, trace()
        inner, self.body, name = self.body, outer, self.variable()
        self.values[name] = _raises  # any function serves as its example

        def statement(used: set[str]) -> list[str]:
            lines = self._lines(inner, result, known.copy())
            used.update(VARIABLE.findall(" ".join(lines)))  # so they are not freed
            return [f"def {name}({', '.join(parameters)}, options):", *lines]

        self.body.append(statement)
        return name

    def _lines(self, statements: list[Statement], result: str, used: set[str]) -> list[str]:
        """The body of a function. An array that it makes is freed after its last use."""
        body = [[f"return {result}"]]
        used.update(VARIABLE.findall(result))
        for statement in reversed(statements):
            lines = statement(used)
            new = {name for line in lines for name in VARIABLE.findall(line)} - used
            dead = [x for x in sorted(new) if x in self.sources and self.sources[x].is_freed]
            body.append([*lines, *(f"del {name}" for name in dead)])
            used |= new
        return [f"    {line}" for lines in reversed(body) for line in lines]

    def compile(self, result: str) -> Replay:
        for names in self._distinct.values():
            if len(names) > 4:
                self.guard(f"len({{*map(id, ({', '.join(names)}))}}) == {len(names)}")
            else:
                for a, b in combinations(names, 2):
                    self.guard(f"{a} is not {b}")
        body = self._lines(self.body, result, set())
        lines = [
            "def replay(arguments, keywords, options):",
            "    try:",
            *(f"        {line}" for line in self._prologue),
            "    except Exception:",
            "        return MISS",
            *body,
        ]
        scope = {name: self.values[name] for name in self._constants.values()} | {"MISS": MISS}
        self._source = "\n".join(lines)
        exec(compile(self._source, "<fl.jit>", "exec"), scope)
        return scope.pop("replay")

    def summary(self) -> str:
        """The compiled replay, with its strings and numbers in place of their names."""

        def spelled(name: re.Match[str]) -> str:
            value = self.values[name[0]]
            return repr(value) if type(value) in (str, int, float, bool) else "_"

        return re.sub(r"\bc\d+\b", spelled, self._source)


def _raises(function: Callable[[], Any], kind: type) -> bool:
    try:
        function()
    except Exception as error:
        return type(error) is kind
    return False


def is_traced_code(frame: FrameType) -> bool:
    """It runs with a stand-in for its builtins."""
    return type(frame.f_builtins) is not dict


def is_own_code(frame: FrameType) -> bool:
    return (frame.f_globals.get("__name__") or "").startswith("finchlite.")


def user_position(frames: Iterable[tuple[FrameType, int]] | None = None) -> Position | None:
    """The first line of the user's traced code among some frames, or else on the stack."""
    for frame, line in traceback.walk_stack(sys._getframe()) if frames is None else frames:
        if is_traced_code(frame) and not is_own_code(frame):
            return position_at(frame.f_code.co_filename, line)
    return None


def position_at(filename: str, line: int) -> Position:
    return Position(filename, line, linecache.getline(filename, line).strip())
