"""Atheris on each parser in turn, in a child process that libFuzzer ends if it hangs or grows."""

import re
import subprocess
import sys
import time
from pathlib import Path

from fuzz.targets import TARGETS, attempt
from tests.helpers import ROOT

SECONDS_PER_INPUT = 10
MEGABYTES = 1024


def run(names, seed, seconds, folder):
    """Give each parser its share of the time, and count the kinds of failure."""
    print(f"parsers: seed {seed}")
    found, unit = 0, seconds / sum(TARGETS[name].weight for name in names)
    for name in names:
        corpus, findings = (folder.resolve() / part / name for part in ("corpus", "findings"))
        for path in (corpus, findings):
            path.mkdir(parents=True, exist_ok=True)
        for place, data in enumerate(TARGETS[name].examples()):
            (corpus / f"example-{place}").write_bytes(data)
        began, spent, inputs, starts = time.time(), 0, 0, 0
        while (left := unit * TARGETS[name].weight - spent) > 0:
            count, took = _fuzz(name, corpus, findings, seed + starts, left)
            spent, inputs, starts = spent + took, inputs + count, starts + 1
        new = [path for path in sorted(findings.iterdir()) if path.stat().st_mtime >= began]
        print(f"{name:12}{spent / 60:5.1f} min {inputs:9} inputs {len(new):3} found")
        for path in new:
            print(f"    python -m fuzz --input {name} {path}")
        found += len(new)
    return found


def replay(name, path):
    attempt(name, Path(path).read_bytes())
    print("it passes")


def _fuzz(name, corpus, findings, seed, seconds):
    """The inputs and the seconds of one run of libFuzzer, without those of starting it."""
    flags = {
        "seed": seed,
        "max_total_time": int(seconds) + 1,
        "timeout": SECONDS_PER_INPUT,
        "rss_limit_mb": MEGABYTES,
        "max_len": 8192,
        "artifact_prefix": f"{findings}/",
        "print_final_stats": 1,
    }
    command = [sys.executable, "-m", "fuzz.guided", name, findings, corpus]
    command += [f"-{flag}={value}" for flag, value in flags.items()]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, errors="replace")
    if not (count := re.search(r"number_of_executed_units: (\d+)", done.stderr)):
        raise SystemExit(f"{done.stderr[-4000:]}\nlibFuzzer did not finish on {name}")
    return int(count[1]), time.time() - float(done.stdout.split()[0])
