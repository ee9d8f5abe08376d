"""Fuzz finchlite. The exit status is 1 if anything is found."""

import argparse
import os
import secrets
import sys
import tempfile
from pathlib import Path

from finchlite.config import BACKENDS
from fuzz import differential, parsers
from fuzz.families import FAMILIES
from fuzz.targets import TARGETS


def options():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    add = parser.add_argument
    add("part", nargs="?", choices=["differential", "parsers"], help="the default is both")
    add("--minutes", type=float, default=20, help="for each part (default 20)")
    add("--seed", type=int, default=secrets.randbelow(2**31 - 1) + 1, help="the first seed")
    add("--family", action="append", choices=FAMILIES, help="only these generators")
    add("--backend", action="append", choices=BACKENDS, help="only these backends")
    add("--target", action="append", choices=TARGETS, help="only these parsers")
    add("--folder", type=Path, default=Path("build/fuzz"), help="for findings and corpora")
    add("--case", nargs=3, metavar=("FAMILY", "BACKEND", "SEED"), help="run one generated case")
    add("--input", nargs=2, metavar=("TARGET", "FILE"), help="give one file to one parser")
    return parser.parse_args()


def main(given):
    if given.case:
        return differential.replay(*given.case)
    if given.input:
        return parsers.replay(*given.input)
    seconds, found = 60 * given.minutes, 0
    if given.part != "parsers":
        families, backends = given.family or list(FAMILIES), given.backend or BACKENDS
        found += differential.run(families, backends, given.seed, seconds, given.folder)
    if given.part != "differential":
        found += parsers.run(given.target or list(TARGETS), given.seed, seconds, given.folder)
    return found


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    # Kernels that are used once would only fill the user's cache.
    with tempfile.TemporaryDirectory(prefix="finchlite-fuzz-") as cache:
        os.environ["FINCHLITE_CACHE_DIR"] = cache
        sys.exit(1 if main(options()) else 0)
