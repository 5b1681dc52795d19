"""Runs each example's own policy and agents, as its README does."""

import json
import re
import shutil
import sys
from pathlib import Path

import openai
from harness.case import Case
from harness.gateway import Gateway
from harness.openai_agent import OpenAiAgent
from harness.processes import start_peer
from harness.waiting import PATIENCE
from harness.world import INSTALLED

EXAMPLES = Path(__file__).parents[2] / "examples"
# The examples take no key, and a wrong one would be refused.
ANONYMOUS = {"Authorization": openai.omit}
TESTER_KEY = "a-key-that-only-these-tests-use-0123456789"


def serve_example(stack, name, tested_alone=(), **variables):
    """Serves a copy of the example's folder, so that no database is left in the repository.

    `tested_alone` names the internal agents that `TESTER_KEY` may call.
    """
    gateway = Gateway(stack, {})
    leftovers = shutil.ignore_patterns("usher.db*", ".venv", "node_modules")
    shutil.copytree(EXAMPLES / name, gateway.folder, ignore=leftovers, dirs_exist_ok=True)
    if tested_alone:
        tester = json.dumps({"key": TESTER_KEY, "agents": tested_alone})
        callers = f"callers:\n  tester: {tester}\n"
        gateway.file.write_text(gateway.file.read_text().replace("callers:\n", callers))
    return gateway.start(GATEWAY_ADDRESS="127.0.0.1:0", ADMIN_ADDRESS="127.0.0.1:0", **variables)


class Example(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.gateway = cls.start(cls.shared)
        url = f"{cls.gateway.url}/v1"
        cls.client = cls.shared.enter_context(
            openai.OpenAI(base_url=url, api_key="-", max_retries=0, timeout=PATIENCE)
        )

    def chat(self, model, text):
        """Returns the answer's text and the reply's headers. Each test is one conversation."""
        raw = self.client.chat.completions.with_raw_response.create(
            model=model,
            messages=[{"role": "user", "content": text}],
            extra_headers=ANONYMOUS | {"x-usher-conversation-id": self.id()},
        )
        return raw.parse().choices[0].message.content, raw.headers

    def task(self, headers):
        path = f"/tasks/{headers['x-usher-task-id']}"
        return self.client.get(path, cast_to=object, options={"headers": ANONYMOUS})

    def assert_offers_only(self, workflow, internal):
        models = self.client.models.list(extra_headers=ANONYMOUS)
        self.assertEqual({model.id.split("/")[0] for model in models}, {"auto", workflow})
        for model in internal:
            with self.subTest(model), self.assertRaises(openai.PermissionDeniedError):
                self.chat(model, "Hello")


def headings(report):
    return re.findall(r"^## (.*)", report, re.MULTILINE)


class ContractReview(Example):
    @staticmethod
    def start(stack):
        command = [sys.executable, "contract_agents.py", "--port", "0"]
        url = start_peer(stack, command, EXAMPLES / "contract-review")()
        return serve_example(stack, "contract-review", ["checker"], AGENTS_URL=url)

    def review(self, request, sample):
        contract = (self.gateway.folder / "samples" / sample).read_text()
        report, headers = self.chat("auto", f"{request}\n\n{contract}")
        self.assertEqual(headers["x-usher-agent"], "contract-review")
        self.assertEqual(headers["x-usher-task-state"], "input-required")
        return report, headers

    def test_an_english_contract_is_reviewed_and_approved(self):
        report, headers = self.review("Can you look over this contract for me?", "hosting.en.txt")
        # Its 30 days of notice are within the rule, and it names a court.
        self.assertEqual(
            headings(report),
            [
                "High: Your liability has no cap",
                "High: The supplier can change the terms alone",
                "Medium: The late fee is over 0.05% a day",
                "Medium: Nothing keeps your information confidential",
                "Low: The contract renews by itself",
            ],
        )
        self.assertIn("> **2. Fees** A late payment bears a charge of 0.5% per day.", report)
        self.assertEqual(self.task(headers)["state"], "input_required")

        approved, _ = self.chat("auto", "approve")
        self.assertEqual(report, f"{approved}\n\nReply approve or reject. 请回复“批准”或“拒绝”。")
        task = self.task(headers)
        self.assertEqual((task["state"], task["cost_usd"]), ("completed", "0.004"))
        self.assertEqual(task["text"], approved)

    def test_a_chinese_contract_is_reviewed_and_rejected(self):
        report, headers = self.review("请帮我审一下这份合同。", "warehousing.zh.txt")
        # Its late fee is within the rule, and it has a confidentiality clause.
        self.assertEqual(
            headings(report),
            [
                "高风险：我方的赔偿责任没有上限",
                "高风险：乙方可以单方变更条款",
                "中风险：通知期超过 60 日",
                "中风险：缺少争议解决条款",
            ],
        )
        self.assertIn("> **第四条 期限** 甲方要求解除合同的，应提前 180 日书面通知乙方。", report)

        self.chat("auto", "拒绝，责任必须有上限")
        self.assertEqual(self.task(headers)["state"], "rejected")

    def test_the_report_is_in_the_language_of_the_contract_and_not_of_the_request(self):
        report, _ = self.review("Is this safe to sign?", "warehousing.zh.txt")
        self.assertIn("高风险 2 项，中风险 2 项，低风险 0 项。", report)

    def test_a_text_with_no_clauses_fails_with_the_reason(self):
        with self.assertRaisesRegex(openai.APIStatusError, "Found no clauses"):
            self.chat("auto", "Review this contract")

    def test_the_checker_is_guarded_by_its_schema(self):
        contract = {"language": "fr", "clauses": [{"heading": "1. Prix", "text": "Dix euros."}]}
        with self.assertRaisesRegex(openai.BadRequestError, "language") as raised:
            self.client.with_options(api_key=TESTER_KEY).chat.completions.create(
                model="checker/check", messages=[{"role": "user", "content": json.dumps(contract)}]
            )
        self.assertEqual(raised.exception.code, "schema_mismatch")

    def test_only_the_workflow_can_be_called(self):
        self.assert_offers_only("contract-review", ["extractor", "checker/check", "writer"])


class CodeReview(Example):
    @staticmethod
    def start(stack):
        return serve_example(
            stack,
            "code-review",
            REVIEW_REPOSITORY="sample",
            FILESYSTEM_SERVER=str(INSTALLED / "npm/node_modules/.bin/mcp-server-filesystem"),
            ANALYSER_PYTHON=sys.executable,
        )

    def test_the_mistakes_in_the_sample_are_found(self):
        report, _ = self.chat("code-review", "**/*.py")
        self.assertEqual(
            re.findall(r"^(?:## |- shop/)([\w.]+(?::\d+)?)", report, re.MULTILINE),
            [
                *["Security", "invoices.py:5", "invoices.py:10", "invoices.py:16", "orders.py:9"],
                *["Bugs", "invoices.py:11", "orders.py:12", "orders.py:18"],
            ],
        )
        self.assertIn(report, (self.gateway.folder / "README.md").read_text())

    def test_a_review_reads_the_files_as_they_are_now(self):
        folder = self.gateway.folder / "sample/new"
        folder.mkdir()
        self.addCleanup(shutil.rmtree, folder)
        (folder / "broken.py").write_text("x = 1\ndef (\n")
        (folder / "empty.py").write_text("")
        # The docstring holds the line that the server puts between files.
        (folder / "fetch.py").write_text('"""\nTitle\n---\n"""\nget(url, verify=False)\n')
        report, _ = self.chat("code-review", "new/*")
        self.assertIn("Files read: 3", report)
        self.assertIn("- new/broken.py:2: Not checked", report)
        self.assertIn("- new/fetch.py:5: The server's certificate is not checked", report)
        self.assertNotIn("shop/", report)

    def test_a_pattern_that_matches_nothing_fails_with_the_reason(self):
        with self.assertRaisesRegex(openai.APIStatusError, "No Python file matches"):
            self.chat("code-review", "**/*.rs")

    def test_only_the_workflow_can_be_called(self):
        tools = ["repository/read_multiple_files", "analyser/check_bugs"]
        self.assert_offers_only("code-review", tools)


REQUIREMENTS = "1. An even count gives the mean of the middle two."
PLAIN = "def median(numbers): return sorted(numbers)[len(numbers) // 2]"
CAREFUL = "from statistics import median"


class ScriptedModel(OpenAiAgent):
    """Knows its part by its instructions. As the reviewer, it picks its `favourite`."""

    def answer(self, call):
        prompt = "\n".join(message["content"] for message in call.body["messages"])
        shown = sorted((code for code in (PLAIN, CAREFUL) if code in prompt), key=prompt.index)
        if shown:
            part, answer = "reviewer", str(shown.index(self.favourite) + 1)
        elif "simplest Python" in prompt:
            part, answer = "plain", PLAIN
        elif "every edge case" in prompt:
            part, answer = "careful", CAREFUL
        else:
            part, answer = "analyst", REQUIREMENTS
        self.parts.append((part, call.body["model"], prompt))
        return [answer]


class Presidio(Example):
    @classmethod
    def start(cls, stack):
        python = INSTALLED / "presidio/bin/python"
        command = ["env", f"PYTHONPATH={INSTALLED / 'spacy-model'}", python, "guard.py", "--port=0"]
        url = start_peer(stack, command, EXAMPLES / "presidio")()
        model = f"{OpenAiAgent(stack).url}/v1"
        return serve_example(stack, "presidio", GUARD_URL=url, MODEL_URL=model)

    def test_the_model_is_sent_no_name_place_or_card(self):
        text = "Maria Schmidt from Berlin paid with 4111 1111 1111 1111."
        echoed, headers = self.chat("model", text)
        self.assertIn("[PERSON] from [LOCATION] paid with [CARD].", echoed)
        self.assertEqual(headers["x-usher-guards"], "private=redact, names=redact")


class PairCoding(Example):
    @classmethod
    def start(cls, stack):
        cls.model = ScriptedModel(stack)
        url = f"{cls.model.url}/v1"
        return serve_example(
            stack, "pair-coding", MODEL_URL=url, MODEL_NAME="scripted", MODEL_KEY="none"
        )

    def test_the_reviewer_picks_between_two_answers_to_the_requirements(self):
        request = (self.gateway.folder / "request.txt").read_text().strip()
        for favourite in [PLAIN, CAREFUL]:
            with self.subTest(favourite):
                self.model.favourite, self.model.parts = favourite, []
                answer, _ = self.chat("pair-coding", request)
                self.assertEqual(
                    answer, f"## Requirements\n\n{REQUIREMENTS}\n\n## Code\n\n{favourite}"
                )
                parts = [part for part, _, _ in self.model.parts]
                self.assertCountEqual(parts, ["analyst", "plain", "careful", "reviewer"])
                for part, model, prompt in self.model.parts:
                    self.assertEqual(model, "scripted")
                    self.assertIn(request, prompt)
                    self.assertEqual(REQUIREMENTS in prompt, part != "analyst")

    def test_only_the_workflow_can_be_called(self):
        agents = ["analyst", "plain-coder", "careful-coder", "reviewer"]
        self.assert_offers_only("pair-coding", agents)
