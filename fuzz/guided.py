"""One parser under libFuzzer: `python -m fuzz.guided TARGET FINDINGS CORPUS [libFuzzer's flags]`.

An exception does not end the run. The shortest input is kept for each place that raises one.
"""

import sys
import time
import traceback
from pathlib import Path
from random import Random

import atheris

_PACKAGE = Path(__file__).parents[1] / "finchlite"
_OURS = (str(_PACKAGE), str(Path(__file__).parent))
#: The packages whose coverage guides the search. More would only slow the start and distract it.
_GUIDES = {
    "notation": ["notation", "symbolic", "algebra"],
    "assembly": ["assembly", "symbolic", "algebra"],
    "einsum": ["logic"],
}.get(sys.argv[1], ["io"])
_OTHERS = [
    ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in _PACKAGE.rglob("*.py")
    if path.relative_to(_PACKAGE).parts[0] not in _GUIDES
]
with atheris.instrument_imports(exclude=_OTHERS, include=["finchlite"]):
    import finchlite  # noqa: F401

from fuzz.grafts import Grafter  # noqa: E402
from fuzz.targets import TARGETS, attempt  # noqa: E402


def main(name, findings, *flags):
    shortest = {}

    def test(data):
        try:
            attempt(name, data)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = [x for x in frames if x.filename.startswith(_OURS)][-1]
            kind = f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
            if len(data) < shortest.get(kind, len(data) + 1):
                shortest[kind] = len(data)
                Path(findings, kind).write_bytes(data)

    def mutate(data, size, seed):
        rng = Random(seed)
        grafted = rng.random() < 0.8 and grafter.mutated(rng, data)
        return grafted[:size] if grafted else atheris.Mutate(data, size)

    target = TARGETS[name]
    grafter = target.is_python and Grafter(target.examples())
    atheris.Setup([sys.argv[0], *flags], test, **({"custom_mutator": mutate} if grafter else {}))
    print(time.time(), flush=True)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
