"""The terms that one statement of a replay computes. They are planned when it first runs."""

from collections.abc import Hashable, Sequence
from typing import Any

from finchlite.arrays.array import evaluated, term_of
from finchlite.capture.tape import Tape
from finchlite.driver.values import input_term, signature
from finchlite.execution.evaluate import Recording, evaluate, remember
from finchlite.logic.graph import ordered
from finchlite.logic.instances import instantiated, symbolic_sizes
from finchlite.logic.sizes import value_of
from finchlite.logic.terms import Input, Term
from finchlite.tensors.sparse import SparseTensor


def inputs_of(terms: Sequence[Term]) -> list[Input]:
    """Those that come from variables of the replay, which are their tokens."""
    return [x for x in ordered(terms) if isinstance(x, Input) and x.is_traced]


def size_names(terms: Sequence[Term]) -> list[str]:
    """The variables that their sizes and indices depend on."""
    atoms = (x for size in symbolic_sizes(terms) for x in size.form.terms)
    return sorted({name for x in atoms for name in x.names})


class Computation:
    def __init__(self, tape: Tape, outputs: Sequence[Term], *, stays_pending: bool = False) -> None:
        self._outputs, self._inputs = outputs, inputs_of(outputs)
        self.names = list(dict.fromkeys(str(x.token) for x in self._inputs))
        self.sizes = size_names(outputs)
        self._varying = tuple(n for n, x in enumerate(self.names) if not tape.sources[x].is_guarded)
        self._stays_pending = stays_pending
        tape.computed += outputs
        self._recordings: dict[Hashable, Recording] = {}

    def text(self, tape: Tape) -> str:
        """An expression for the list of results."""
        sizes = "".join(f"{name}, " for name in self.sizes)
        return f"{tape.constant(self)}.run([{', '.join(self.names)}], ({sizes}), options.threads)"

    def run(self, values: list[Any], sizes: tuple[int, ...], threads: int) -> list[Any]:
        key = (sizes, *[signature(values[n]) for n in self._varying]) if self._varying else sizes
        if (known := self._recordings.get(key)) and (results := known.run(values, threads)):
            return results
        given = dict(zip(self.names, values, strict=True))
        if any(isinstance(x, Term) for x in values):  # an argument is a pending array
            owned = (x.owned() if type(x) is SparseTensor else x for x in values)
            terms = self.over(dict(zip(self.names, map(term_of, owned), strict=True)), sizes)
            return terms if self._stays_pending else evaluated(terms)
        terms = self.over({name: input_term(x, name) for name, x in given.items()}, sizes)
        results, recording = evaluate(terms, self.names)
        remember(self._recordings, key, recording)
        return results

    def over(self, inputs: dict[Any, Term], sizes: Sequence[int]) -> list[Term]:
        scope, own = (
            dict(zip(self.sizes, sizes, strict=True)),
            {x: inputs[x.token] for x in self._inputs},
        )
        return instantiated(self._outputs, lambda x: value_of(x.form, scope), own)  # type: ignore[arg-type]
