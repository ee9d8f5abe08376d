"""Generated programs on every backend, against NumPy or plain Python, until time runs out."""

import time
from collections import Counter
from contextlib import ExitStack

from fuzz.sanitizer import OVERRUNS
from fuzz.worker import Worker


def run(families, backends, first_seed, seconds, folder):
    """Give each backend an equal share of the time, and count the cases that fail."""
    print(f"differential: seeds from {first_seed}")
    workers = {backend: Worker(backend) for backend in backends}
    spent, cases, failures = dict.fromkeys(backends, 0.0), Counter(), Counter()
    with ExitStack() as stack:
        for worker in workers.values():
            stack.callback(worker.stop)
        if "c" in workers:
            _check_the_sanitizer(workers["c"])
        while sum(spent.values()) < seconds:
            backend, start = min(spent, key=spent.get), time.monotonic()
            turn, place = divmod(cases[backend], len(families))
            family, seed = families[place], first_seed + turn
            if failure := workers[backend].run(family, seed):
                failures[backend] += 1
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"{family}-{backend}-{seed}.txt").write_text(failure.output)
                print(f"{failure.summary}\n    python -m fuzz --case {family} {backend} {seed}")
            cases[backend] += 1
            spent[backend] += time.monotonic() - start
    for backend in backends:
        minutes = spent[backend] / 60
        print(
            f"{backend:12}{minutes:5.1f} min {cases[backend]:9} cases {failures[backend]:4} found"
        )
    return failures.total()


def replay(family, backend, seed):
    worker = Worker(backend)
    try:
        failure = worker.run(family, seed)
    finally:
        worker.stop()
    print(f"{failure.output}\n{failure.summary}" if failure else "it passes")
    return bool(failure)


def _check_the_sanitizer(worker):
    """A quiet run means something only if a kernel that is wrong by one element is reported."""
    for name, indices in OVERRUNS.items():
        failure = worker.run("unchecked", *indices)
        if not failure or "heap-buffer-overflow" not in failure.summary:
            output = failure.output if failure else ""
            raise SystemExit(f"{output}AddressSanitizer did not report an overrun of an {name}")
    print("AddressSanitizer reports deliberate overruns of an argument and of an allocation")
