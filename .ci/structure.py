#!/usr/bin/env python3
"""Fails if a crate has a cycle among its top-level modules, or more than 12,000 lines of source."""

import re
import sys
import tomllib
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent
MAX_LINES = 12_000
# The module that stands for what `lib.rs` or `main.rs` itself defines.
CRATE = "(crate root)"


def code_of(path: Path) -> str:
    """A file without its comments and its tests, which may use anything."""
    if path.stem.endswith("tests") or "tests" in path.relative_to(ROOT).parts[1:]:
        return ""
    code = re.split(r"#\[cfg\(test\)\]\nmod \w+ \{", path.read_text())[0]
    return re.sub(r"^\s*//.*", "", code, flags=re.MULTILINE)


def first_segments(code: str, prefix: str) -> Iterator[str]:
    """The name after each `prefix`, or each of the names in the braces after it."""
    for match in re.finditer(rf"(?<![\w:]){prefix}(\w+|\{{[^;]*)", code):
        depth = 0
        previous = ""
        for token in re.findall(r"\w+|[{},]", match[1]):
            depth += (token == "{") - (token == "}")
            if previous == "" or (depth == 1 and previous in "{,"):
                yield token
            if depth == 0:
                break
            previous = token


def imports(source: Path) -> dict[str, set[str]]:
    """For each top-level module, the others that it names."""
    roots = [path for path in (source / "lib.rs", source / "main.rs") if path.exists()]
    root = "".join(map(code_of, roots))
    homes = {name: name for name in re.findall(r"\bmod (\w+);", root)}
    for module, items in re.findall(r"\buse (?:self::)?(\w+)::([^;]+);", root):
        if module in homes:
            homes |= {item: module for item in re.findall(r"\w+", items) if item not in homes}

    graph: dict[str, set[str]] = {}
    for path in set(source.rglob("*.rs")) - set(roots):
        steps = [step for step in path.relative_to(source).with_suffix("").parts if step != "mod"]
        names = first_segments(code_of(path), f"(?:crate::|{'super::' * len(steps)})")
        used = {homes.get(name, CRATE) for name in names if name.isidentifier()}
        graph.setdefault(steps[0], set()).update(used - {steps[0]})
    definitions = re.sub(r"\b(use|mod) [^;]+;", "", root)
    graph[CRATE] = {homes[word] for word in re.findall(r"\w+", definitions) if word in homes}
    return graph


def faults(crate: str) -> Iterator[str]:
    source = ROOT / crate / "src"
    lines = sum(len(path.read_text().splitlines()) for path in source.rglob("*.rs"))
    if lines > MAX_LINES:
        yield f"{crate} has {lines} lines of source"
    try:
        TopologicalSorter(imports(source)).prepare()
    except CycleError as error:
        yield f"{crate} has the cycle {' → '.join(reversed(error.args[1]))}"


def main() -> None:
    members = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["members"]
    found = [fault for crate in members for fault in faults(crate)]
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
