"""The manual's commands and policies, as a reader would use them."""

import json
import re
import unittest
import urllib.request
from contextlib import ExitStack, suppress

from harness.waiting import eventually
from pages import ROOT, blocks
from terminal import ADMIN, DOWNLOAD, FIRST_AGENT, GATEWAY, Terminal

INSTALL = "cargo install --locked --path gateway"


def shows(output, expected):
    """Whether the output has these lines in order. `…` stands for any text, and spacing is free."""
    lines = iter(" ".join(line.split()) for line in output.splitlines())
    for wanted in filter(str.strip, expected.splitlines()):
        pattern = ".*".join(map(re.escape, " ".join(wanted.split()).split("…")))
        if wanted.strip() != "…" and not any(re.fullmatch(pattern, line) for line in lines):
            return False
    return True


class TerminalCase(unittest.TestCase):
    def setUp(self):
        self.terminal = Terminal(self.enterContext(ExitStack()))

    def assert_prints(self, commands, expected):
        expected = self.terminal.with_free_ports(expected)
        if commands.startswith("usher usage"):
            # A call reaches the reports a moment after its answer.
            with suppress(AssertionError):
                eventually(lambda: shows(self.terminal.run(commands), expected), "the report", 5)
        output = self.terminal.run(commands)
        if not shows(output, expected):
            self.fail(f"{commands}\nshould print:\n{expected}\nbut printed:\n{output}")

    def assert_valid(self, policy, variables):
        self.terminal.run(INSTALL)
        self.terminal.policy.write_text(self.terminal.with_free_ports(policy))
        lines = [f"{name}=the-secret-of-{name}\n" for name in variables]
        self.terminal.policy.with_suffix(".env").write_text("".join(lines))
        self.assert_prints("set -a; . ./usher.env; usher check", "usher.yaml is valid: …")


class Readme(TerminalCase):
    BLOCKS = blocks(ROOT / "README.md")

    def commands(self):
        """Each command, on one line and without its comment."""
        text = "".join(block.text for block in self.BLOCKS if block.language == "sh")
        lines = re.sub(r"\\\n\s*", "", text).splitlines()
        return [re.sub(r"\s+# .*", "", line) for line in lines if line]

    def test_it_has_only_commands_and_one_policy(self):
        others = [block.language for block in self.BLOCKS if block.language != "sh"]
        self.assertEqual(others, ["yaml"])

    def test_its_commands(self):
        expected = {
            INSTALL: "",
            "usher init": "Wrote usher.yaml…\nWrote usher.env…",
            "usher route": "Route: billing/refund",
            ". ./usher.env": "",
            "curl": "…You said: I was charged twice…",
            "usher usage": "billing 1 0 20 10 $0.00015",
        }
        for command in self.commands():
            if command == "cargo run -- demo":
                self.run_demo(command)
            elif command.startswith("cargo test"):
                self.assertIn(f"\n{command}\n", (ROOT / ".ci/run").read_text())
            elif command == "usher serve":
                # The reader brings their own agent.
                self.terminal.run(f"examples/tutorial/agent.py {FIRST_AGENT} & {command} &")
                self.terminal.wait_for_port(FIRST_AGENT)
                self.terminal.wait_for_port(GATEWAY)
            else:
                starts = [start for start in expected if command.startswith(start)]
                self.assertTrue(starts, f"add what the README's `{command}` prints to this test")
                self.assert_prints(command, expected.pop(starts[0]))
        self.assertEqual(expected, {}, "the README no longer has these commands")

    def run_demo(self, command):
        output = self.terminal.start(f"{command} &")
        eventually(lambda: "Serving on" in output.read_text(), "the demo", DOWNLOAD)
        for words in ("three sample agents", "went to", "What each agent cost", "dashboard"):
            self.assertIn(words, output.read_text())
        self.terminal.run("kill $! && wait $!")

    def test_its_policy_is_valid(self):
        [policy] = [block.text for block in self.BLOCKS if block.language == "yaml"]
        # `usher check` would start this server, which npx would have to download.
        policy, count = re.subn(r"command: \[npx, .*\]", 'command: ["true"]', policy)
        self.assertEqual(count, 1)
        self.assert_valid(policy, ["MY_APP_KEY"])


class Tutorial(TerminalCase):
    """Every `sh` block is run, and must print what the `text` block after it shows."""

    def steps(self):
        steps = []
        previous = None
        for language, text in blocks(ROOT / "docs/tutorial.md"):
            if language == "sh":
                steps.append((text, ""))
            elif (previous, language) == ("sh", "text"):
                steps[-1] = (steps[-1][0], text)
            else:
                self.fail(f"this block is neither commands nor their output:\n{text}")
            previous = language
        return steps

    def version_in_force(self):
        variables = self.terminal.policy.with_suffix(".env").read_text()
        key = re.search(r"USHER_ADMIN_KEY=(\w+)", variables)[1]
        url = f"http://127.0.0.1:{self.terminal.ports[ADMIN]}/api/policy"
        request = urllib.request.Request(url, headers={"authorization": f"Bearer {key}"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply)["version"]

    def test_from_start_to_end(self):
        for commands, expected in self.steps():
            is_edit = "> usher.yaml" in commands or "--add-caller" in commands
            before = is_edit and self.version_in_force()
            self.assert_prints(commands, expected)

            # A reader is slower than a server's start, or a reload.
            if "agent.py" in commands:
                self.terminal.wait_for_port(FIRST_AGENT)
            if "usher serve" in commands:
                self.terminal.wait_for_port(GATEWAY)
                self.terminal.wait_for_port(ADMIN)
            if is_edit:
                eventually(lambda old=before: self.version_in_force() != old, "a reload", DOWNLOAD)
        # Its last step stops all that it has started.
        self.terminal.run("wait")


class FromLiteLlm(TerminalCase):
    def test_the_translated_policy_is_valid(self):
        _, policy = blocks(ROOT / "docs/how-to/from-litellm.md")
        self.assert_valid(policy.text, re.findall(r"\$\{(\w+)\}", policy.text))
