"""What the layers share: a call that is compiled, and the checks of its input and parameters."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from finchlite.algebra.ftypes import element_type, kind_of
from finchlite.arrays.array import term_of, unwrapped
from finchlite.arrays.lazy import lazy
from finchlite.arrays.tracer import tracer
from finchlite.capture.jit import jit
from finchlite.errors import DTypeError, ParameterError, ShapeError
from finchlite.logic.terms import Shape


class Layer(ABC):
    """Subclasses are frozen dataclasses of their options."""

    def __call__(self, params: Mapping[str, Any], x: Any) -> Any:
        """The layer's output. It is fused by itself, and inside `fl.jit` with its neighbours."""
        if not isinstance(params, Mapping):
            raise DTypeError(
                f"{self._name} takes a dict of parameters first, not a {type(params).__name__}"
            )
        return (self._checked if tracer.get() else self._compiled)(dict(params), x)

    def __getstate__(self) -> dict[str, Any]:
        """With its jit function, whose copies in one process share their traces."""
        return vars(self) | {"_compiled": self._compiled}

    @abstractmethod
    def _shapes(self, shape: Shape) -> dict[str, Shape]:
        """Of each parameter, for an input of this shape."""

    @abstractmethod
    def _forward(self, params: Mapping[str, Any], x: Any) -> Any: ...

    @property
    def _name(self) -> str:
        return type(self).__name__

    @cached_property
    def _compiled(self) -> Any:
        return jit(self._checked)

    def _checked(self, params: Mapping[str, Any], x: Any) -> Any:
        x = lazy(x)
        shapes = self._shapes(self._described(x)[0])
        for name, shape in shapes.items():
            if params.get(name) is None:
                raise ParameterError(
                    f"{self._name} needs the parameter {name!r}, of shape {shape}, but has only "
                    f"{list(params)}"
                )
            if (found := self._described(params[name], f"the parameter {name!r}")[0]) != shape:
                raise ShapeError(
                    f"the parameter {name!r} of {self._name} has the shape {found}, but an input "
                    f"of shape {x.shape} needs {shape}"
                )
        return self._forward({name: lazy(params[name]) for name in shapes}, x)

    def _described(self, x: Any, what: str = "the input") -> tuple[Shape, np.dtype]:
        """Anything with a shape and a dtype will do."""
        try:
            shape, dtype = tuple(x.shape), np.dtype(x.dtype)
        except (AttributeError, TypeError):
            term = term_of(unwrapped(x)[0])
            shape, dtype = term.shape, term.type.dtype
        if kind_of(dtype) != "f":
            raise DTypeError(f"{what} of {self._name} must be of a real floating type, not {dtype}")
        return shape, element_type(dtype)
