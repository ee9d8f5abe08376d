"""How far compressed data may expand where no dense array's header bounds it."""

from finchlite.errors import FormatError

#: Real files shrink by less than a tenth of this, unless they are nearly all one value.
MAX_RATIO = 200
#: What may come on top of that ratio. Arrays of one value are common, and deflate a thousandfold.
ARRAY_ALLOWANCE, TEXT_ALLOWANCE = 1 << 30, 4 << 20


def require_plausible(expanded: int, compressed: int, allowance: int) -> None:
    if expanded > MAX_RATIO * compressed + allowance:
        raise FormatError(
            f"{compressed} compressed bytes expand to {expanded}, but the limit is {MAX_RATIO} "
            f"times as many and {allowance} more; if you trust the file, unpack it first"
        )
