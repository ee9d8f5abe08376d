"""The statement that an array program has beside those of notation."""

from dataclasses import dataclass, field

from finchlite.logic.terms import Input, Term
from finchlite.symbolic.expressions import Statement


@dataclass(eq=False)
class Work:
    """Terms to compute. The token of an `Input` is the name of its tensor or scalar."""

    #: New tensors and scalars, operands first. Later terms here may read them in place of values.
    defined: dict[Input, Term] = field(default_factory=dict)
    #: Then a view of a tensor, and its new value.
    store: tuple[Term, Term] | None = None

    @property
    def terms(self) -> list[Term]:
        return [*self.defined, *self.defined.values(), *(self.store or ())]


class Compute(Statement):
    work: Work
