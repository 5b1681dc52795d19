"""An MCP server that reviews Python sources. It opens no file: the workflow brings them."""

import ast
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import checks
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError


@dataclass
class Sources:
    paths: list[str]


@dataclass(order=True)
class Finding:
    path: str
    line: int
    problem: str


@dataclass
class Findings:
    findings: list[Finding]


def choose_sources(listing: str) -> Sources:
    """Picks the Python files of a search's result, as paths within the repository."""
    repository = Path(sys.argv[1]).resolve()
    found = [Path(line) for line in listing.splitlines() if line.endswith(".py")]
    if not found:
        raise ToolError("No Python file matches. Send a pattern such as **/*.py")
    return Sources(sorted(str(path.relative_to(repository)) for path in found))


def split(paths: list[str], contents: str) -> Iterator[tuple[str, str]]:
    """The filesystem server returns one text, with `---` and a path before each file."""
    names = "|".join(map(re.escape, paths))
    _, *pieces = re.split(rf"(?:\A|\n---\n)({names}):(?:\n|(?= Error - ))", contents)
    for path, source in zip(pieces[::2], pieces[1::2], strict=True):
        if source.startswith(" Error - "):
            raise ToolError(f"{path}:{source}")
        yield path, source


def scan(paths: list[str], contents: str, check: Callable[[ast.AST], str | None]) -> Findings:
    findings = []
    for path, source in split(paths, contents):
        try:
            tree = ast.parse(source.encode())
        except SyntaxError as error:
            findings.append(Finding(path, error.lineno or 1, f"Not checked: {error.msg}"))
            continue
        for node in ast.walk(tree):
            if problem := check(node):
                findings.append(Finding(path, getattr(node, "lineno", 1), problem))
    return Findings(sorted(findings))


def check_security(paths: list[str], contents: str) -> Findings:
    """Finds injection, secrets and unchecked certificates."""
    return scan(paths, contents, checks.security)


def check_bugs(paths: list[str], contents: str) -> Findings:
    """Finds code that does not do what it seems to."""
    return scan(paths, contents, checks.bugs)


def write_report(paths: list[str], security: list[Finding], bugs: list[Finding]) -> str:
    """Writes findings up as Markdown."""
    sections = ["# Code review", f"Files read: {len(paths)}"]
    for title, findings in [("Security", security), ("Bugs", bugs)]:
        lines = [f"- {found.path}:{found.line}: {found.problem}" for found in findings]
        sections += [f"## {title}", "\n".join(lines) or "Nothing found."]
    return "\n\n".join(sections)


if __name__ == "__main__":
    server = MCPServer("analyser")
    for tool in (choose_sources, check_security, check_bugs, write_report):
        server.add_tool(tool)
    server.run()
