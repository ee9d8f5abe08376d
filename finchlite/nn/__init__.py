"""LayerNorm and Linear, as AlphaFold 3 has them. They are written on the array functions."""

from finchlite.nn.layer_norm import LayerNorm
from finchlite.nn.linear import Linear

__all__ = ["LayerNorm", "Linear"]
