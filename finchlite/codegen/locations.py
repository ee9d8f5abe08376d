"""Debug locations, which lead from LLVM IR and machine code back to a line of a backend's source.

They only annotate instructions, so the code is the same without them.
"""

import re

#: Lines of code, each with its line in the backend's source, or 0.
Listing = list[tuple[str, int]]

#: With this kind of unit, locations stay in the IR and take no room in an object file.
_SILENT = "emissionKind: NoDebug"
_LOCATION = re.compile(r"(!DILocation\(line: )([1-9]\d*)")
_REFERENCE = re.compile(r",? !dbg (!\d+)")
_DEBUG_NODE = re.compile(r"!llvm\.(dbg|module)|!\d+ = (distinct )?!(DI|\{i32 2, !\"Debug)")
_LABEL = re.compile(r"\.L\w+")


def with_locations(module: str) -> str:
    """Give each instruction of LLVM IR the line of the last comment in its function.

    A comment that is a number stands for that line of another source.
    """
    lines = module.split("\n")
    file, unit, kind, version = (f"!{len(lines) + n}" for n in range(4))
    nodes = [
        '!DIFile(filename: "kernel", directory: "")',
        f"distinct !DICompileUnit(language: DW_LANG_C, file: {file}, {_SILENT})",
        "!DISubroutineType(types: !{})",
        '!{i32 2, !"Debug Info Version", i32 3}',
    ]

    def added(node: str) -> str:
        nodes.append(node)
        return f"!{len(lines) + len(nodes) - 1}"

    scope = location = ""
    for number, line in enumerate(lines):
        if line.startswith("define "):
            fields = f"file: {file}, type: {kind}, unit: {unit}, spFlags: DISPFlagDefinition"
            scope = added(f"distinct !DISubprogram({fields})")
            lines[number] += f" !dbg {scope}"
            location = added(f"!DILocation(line: 0, scope: {scope})")
        elif line.startswith("  ; "):
            own = line[4:] if line[4:].isdecimal() else number + 1
            location = added(f"!DILocation(line: {own}, scope: {scope})")
        elif line.startswith("  "):
            lines[number] += f", !dbg {location}"
    numbered = (f"!{number} = {node}" for number, node in enumerate(nodes, len(lines)))
    named = f"!llvm.dbg.cu = !{{{unit}}}", f"!llvm.module.flags = !{{{version}}}"
    return "\n".join([*lines, *numbered, *named])


def shifted(module: str, by: int) -> str:
    """For a source that stands so many lines into another."""
    return _LOCATION.sub(lambda x: f"{x[1]}{int(x[2]) + by}", module)


def with_directives(module: str) -> str:
    """Make the locations show in the text of the machine code."""
    return module.replace(_SILENT, "emissionKind: DebugDirectivesOnly")


def llvm_listing(module: str) -> Listing:
    numbers = dict(re.findall(r"^(!\d+) = (?:distinct )?!DILocation\(line: (\d+)", module, re.M))
    listing = []
    for line in module.split("\n"):
        if not _DEBUG_NODE.match(line):
            found = _REFERENCE.search(line)
            listing.append((_REFERENCE.sub("", line), int(numbers.get(found and found[1], 0))))
    return listing


def machine_listing(text: str) -> Listing:
    """From a compiler's output, without the sections and labels that only debuggers use."""
    listing, number, is_debug, files = [], 0, False, set()
    for line in text.split("\n"):
        match line.split():
            case [".section" | ".text" | ".data", *name]:
                is_debug = ".debug_" in "".join(name)
            case [".file", file, *name] if file.isdecimal():
                files |= {file} if "kernel" in "".join(name) else set()
                continue
            case [".loc", file, own, *_]:
                number = int(own) if file in files else 0
                continue
            case [".cfi_sections", *_]:
                continue
            case [".size", *_]:
                number = 0
        if not is_debug:
            listing.append((line, number if re.match(r"\t[a-z]", line) else 0))
    used = {x for line, _ in listing if not line.startswith(".L") for x in _LABEL.findall(line)}
    return [x for x in listing if not x[0].startswith(".L") or x[0].partition(":")[0] in used]
