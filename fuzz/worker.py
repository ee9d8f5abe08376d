"""A child process that runs generated cases, so that a crash or a hang costs only one of them."""

import faulthandler
import gc
import os
import select
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from typing import NamedTuple

import finchlite as fl
from fuzz import sanitizer
from fuzz.families import FAMILIES
from tests.helpers import ROOT

SECONDS_PER_CASE = 120


class Failure(NamedTuple):
    summary: str
    #: All that the case printed: its program, and a traceback or the sanitizer's report.
    output: str


class Worker:
    """Runs cases on one backend. The process starts when it is needed, and again after it dies."""

    def __init__(self, backend):
        self.backend, self.process = backend, None

    def run(self, *case, seconds=SECONDS_PER_CASE):
        """The failure of a family and a seed, or of "unchecked" and two indices, if any."""
        if self.process is None:
            self._start()
        self.log.seek(0)  # the child writes at this offset too
        self.log.truncate()
        print(*case, file=self.process.stdin, flush=True)
        if not select.select([self.process.stdout], [], [], seconds)[0]:
            self.process.send_signal(signal.SIGUSR1)  # it prints where it is, and dies
            return self._ended(f"no answer in {seconds} s")
        if not (answer := self.process.stdout.readline()):
            return self._ended(f"the process died with status {self.process.wait()}")
        return Failure(answer.strip(), self._output()) if answer.strip() else None

    def stop(self):
        if self.process is not None:
            with self.process, self.log:
                self.process.kill()
            self.process = None

    def _start(self):
        variables = sanitizer.environment() if self.backend == "c" else {}
        self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (`stop` closes it)
        self.process = subprocess.Popen(
            [sys.executable, "-u", "-m", "fuzz.worker", self.backend],
            cwd=ROOT,
            env={"FINCHLITE_NUM_THREADS": "3"} | os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            text=True,
        )

    def _output(self):
        self.log.seek(0)
        return self.log.read().decode(errors="replace")

    def _ended(self, summary):
        self.process.wait()
        output = self._output()
        self.stop()
        reports = [line for line in output.splitlines() if line.startswith("SUMMARY: ")]
        return Failure(reports[0].removeprefix("SUMMARY: ") if reports else summary, output)


def serve(backend):
    """Answer each line of input with an empty line, or with what went wrong."""
    answers, sys.stdout = sys.stdout, sys.stderr
    faulthandler.register(signal.SIGUSR1, chain=True)
    gc.set_threshold(100_000, 20, 100)  # compilers make many objects and few cycles
    warnings.simplefilter("error")
    if backend == "c":
        sanitizer.install()
    else:
        faulthandler.enable()
    for name, *numbers in map(str.split, sys.stdin):
        try:
            with fl.options(backend=backend):
                if name == "unchecked":
                    sanitizer.run_unchecked(*map(int, numbers))
                else:
                    FAMILIES[name](int(numbers[0]), backend)
            print(file=answers)
        except Exception as error:
            traceback.print_exc()
            message = " ".join(str(error).split())[:120]
            print(f"{type(error).__name__}: {message}", file=answers)


if __name__ == "__main__":
    serve(sys.argv[1])
