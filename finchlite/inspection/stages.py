"""The stages of one kernel as lines of text, each with where it came from."""

import difflib
from dataclasses import dataclass
from itertools import pairwise

from finchlite.codegen.target import targeting
from finchlite.driver.compiling import compiling
from finchlite.inspection.fibers import looplet_trees
from finchlite.inspection.origins import Line, Numbered, Origin

NAMES = ("plan", "notation", "looplets", "assembly", "source", "llvm", "machine_code")


@dataclass(frozen=True)
class Stage:
    lines: list[Line]
    language: str = "python"

    @classmethod
    def of(cls, text: str, language: str = "python") -> "Stage":
        return cls(list(map(Line, text.split("\n"))), language)

    def __str__(self) -> str:
        return "\n".join(line.text for line in self.lines)


def stages_of(kernel: Numbered, plans: list[str]) -> dict[str, Stage]:
    """A kernel that no plan runs has its text as written in place of one."""
    trees = [*looplet_trees(kernel.typed)][:-1]  # without the blank line after the last
    with compiling(), targeting(kernel.program.target):
        source = _source(kernel)
        return {
            "plan": Stage.of("\n\n".join(plans))
            if plans
            else Stage(kernel.printed(kernel.written.__str__)),
            "notation": Stage(kernel.printed(kernel.notation.__str__)),
            "looplets": Stage([Line(x, kernel.origin(node if x else None)) for x, node in trees]),
            "assembly": Stage(kernel.printed(kernel.assembly.__str__)),
            "source": source,
            "llvm": _native(kernel, "llvm", "llvm", source),
            "machine_code": _native(kernel, "machine_code", "gas", source),
        }


def _source(kernel: Numbered) -> Stage:
    """With origins only if the backend can write again the very source that it compiled."""
    backend, compiled = kernel.program.backend, kernel.program.executable.source
    generate, language = getattr(backend, "source_of", None), getattr(backend, "language", "python")
    lines = kernel.printed(lambda: generate(kernel.assembly)) if generate else []
    return (
        stage if str(stage := Stage(lines, language)) == compiled else Stage.of(compiled, language)
    )


def _native(kernel: Numbered, name: str, language: str, source: Stage) -> Stage:
    """Debug locations lead to lines of the source."""
    executable = kernel.program.executable
    if hasattr(executable, "listing") and (listing := executable.listing(name)):
        lines, last = [], Origin()
        for line, number in listing:
            # A line of a helper that was inlined has no origin, and goes with the code before it.
            own = source.lines[number - 1].origin if number else Origin()
            last = own if any(own) or line[:1].isalpha() else last
            lines.append(Line(line, last if number else Origin()))
        return Stage(lines, language)
    text = getattr(executable, name, None)
    return Stage.of(text, language) if text else Stage.of(f"# This backend makes no {name}.")


def passes_of(kernel: Numbered) -> list[tuple[str, Stage]]:
    """For each pass, its name and what it changed. The first is all of lowering's output."""
    texts = {x: kernel.printed(x.__str__) for x in dict.fromkeys(x for _, x in kernel.steps)}
    changes = ((name, _changes(texts[a], texts[b])) for (_, a), (name, b) in pairwise(kernel.steps))
    return [("lowering", Stage(texts[kernel.steps[0][1]])), *changes]


def _changes(before: list[Line], after: list[Line]) -> Stage:
    lines = []
    matcher = difflib.SequenceMatcher(None, [x.text for x in before], [x.text for x in after])
    for group in matcher.get_grouped_opcodes():
        lines.append(Line(f"@@ line {group[0][3] + 1} @@"))
        for kind, a, b, c, d in group:
            parts = (
                [(" ", after[c:d])] if kind == "equal" else [("-", before[a:b]), ("+", after[c:d])]
            )
            lines += (Line(sign + x.text, x.origin) for sign, own in parts for x in own)
    return Stage(lines, "diff") if lines else Stage.of("# This pass changes nothing here.")
