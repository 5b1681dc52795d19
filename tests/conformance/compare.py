"""Runs the MCP conformance suite on the fixture, directly and through the gateway.

Fails if the gateway loses a scenario that is not in exceptions.toml, or passes one that is.
"""

import json
import re
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from harness.gateway import Gateway
from harness.processes import start_peer

HERE = Path(__file__).parent
SUITE = Path(sys.prefix, "npm/node_modules/@modelcontextprotocol/conformance")
EXCEPTIONS = tomllib.loads((HERE / "exceptions.toml").read_text())


def scored_scenarios(revision):
    requirements = (SUITE / f"requirements/{revision}.yaml").read_text()
    return set(re.search(r"\nserver:\n(.*?)\n\n", requirements, re.DOTALL)[1].split()) - {"-"}


def faults(checks):
    """Why a scenario did not pass. A warning counts, and so does checking nothing."""
    found = [
        f"{check['id']}: {check.get('errorMessage') or check['description']}"
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    ]
    passed = [check["id"] for check in checks if check["status"] == "SUCCESS"]
    return found or ([] if set(passed) - {"wire-schema-valid"} else ["every check was skipped"])


def run_suite(url, revision):
    """The checks of each scenario."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--url", url, "--requirements", revision, "--timeout", "10000", "-o", folder]
        command = ["node", SUITE / "dist/index.js", "server", *options]
        suite = subprocess.run(command, capture_output=True, text=True, timeout=300)
        results = {
            re.fullmatch(r"server-(.+)-\d{4}-.+T.+Z", file.parent.name)[1]: json.loads(
                file.read_text()
            )
            for file in Path(folder).glob("*/checks.json")
        }
    if not results:
        raise RuntimeError(f"the suite did not run:\n{suite.stdout}{suite.stderr}")
    return results


def losses(direct, through):
    """Why a scenario does worse through the gateway. Skipping a check is not passing it."""
    skipped = {check["id"] for check in through if check["status"] == "SKIPPED"}
    passed = {check["id"] for check in direct if check["status"] == "SUCCESS"}
    return faults(through) + [f"{check}: skipped" for check in sorted(skipped & passed)]


def compare(revision, direct, through):
    """Prints the counts, and yields what is wrong."""
    scored, excused = scored_scenarios(revision), EXCEPTIONS[revision].keys()
    passed = {name for name, checks in direct.items() if not faults(checks)}
    lost = {name: why for name in passed if (why := losses(direct[name], through.get(name, [])))}
    kept = passed - lost.keys()
    print(
        f"{revision}: of {len(scored)} scored scenarios, {len(passed & scored)} pass directly and "
        f"{len(kept & scored)} through the gateway; of the others, {len(passed - scored)} and "
        f"{len(kept - scored)}"
    )
    # A broken fixture would leave the gateway nothing to lose.
    for name in sorted(scored - passed):
        yield f"{name} fails directly", faults(direct.get(name, []))
    for name in sorted(lost.keys() - excused):
        yield f"{name} is lost through the gateway", lost[name]
    for name in sorted(excused - lost.keys()):
        yield f"{name} is no longer an exception", []


def main():
    problems = 0
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        # One each, since a run changes its fixture's lists and listens for such changes.
        starting = [start_peer(stack, [sys.executable, "-m", "fixture"], HERE) for _ in range(2)]
        alone, behind = (f"{url()}/mcp" for url in starting)
        policy = {
            "callers": {"suite": {"anonymous": True}},
            "agents": {"fixture": {"mcp": {"url": behind}, "price": "free"}},
        }
        gateway = Gateway(stack, policy).start()
        gateway.wait_for_skills(["fixture/test_simple_text"])
        for revision in EXCEPTIONS:
            runs = pool.map(run_suite, [alone, f"{gateway.url}/mcp/fixture"], [revision] * 2)
            for problem, reasons in compare(revision, *runs):
                print(f"  {problem}", *reasons, sep="\n    ")
                problems += 1
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
