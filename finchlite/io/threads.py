"""Independent pieces of reading or compressing, shared among the threads of `fl.options`."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from finchlite import config

Piece = TypeVar("Piece")
Result = TypeVar("Result")

#: Fewer bytes than this take less time than starting threads does.
_WORTH_THREADS = 1 << 20


def each(work: Callable[[Piece], Result], pieces: Sequence[Piece], nbytes: int) -> list[Result]:
    """The results in order, for pieces that have `nbytes` in all."""
    options = config.current()
    threads = min(options.threads, len(pieces))
    if threads <= 1 or nbytes < _WORTH_THREADS:
        return list(map(work, pieces))
    # A few batches for each thread even out their speeds without a task for every small piece.
    step = -(-len(pieces) // (16 * threads))

    def batch(start: int) -> list[Result]:
        with config.options(backend=options.backend, threads=1):
            return list(map(work, pieces[start : start + step]))

    # A pool that outlived the call would have no threads after a fork.
    with ThreadPoolExecutor(threads, "finchlite-io") as pool:
        return [x for results in pool.map(batch, range(0, len(pieces), step)) for x in results]
