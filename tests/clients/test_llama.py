"""llama.cpp's own server, with a real model, behind the gateway."""

import json
import subprocess
import urllib.request
from decimal import Decimal

import anthropic
import openai
from harness.bodies import user
from harness.case import Case
from harness.gateway import Gateway
from harness.policy import APP_KEY, callers
from harness.processes import reserve_port, spawn
from harness.waiting import PATIENCE, eventually
from harness.world import INSTALLED

QUESTION = "What is the capital of France?"
PRICE = {"input_per_million": 1000, "output_per_million": 1000}
BRIEF = {"temperature": 0, "max_output_tokens": 16}


def tokens_charged(reply):
    return Decimal(reply.headers["x-usher-cost-usd"]) * 1000


def is_ready(url):
    try:
        with urllib.request.urlopen(f"{url}/health", timeout=PATIENCE):
            return True
    except OSError:
        return False


class Llama(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        port = reserve_port(cls.shared)
        command = [INSTALLED / "conda/bin/llama-server", "--model", INSTALLED / "smollm2.gguf"]
        command += ["--host", "127.0.0.1", "--port", str(port), "--threads", "1"]
        command += ["--ctx-size", "512", "--embeddings", "--pooling", "mean"]
        spawn(cls.shared, command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        url = f"http://127.0.0.1:{port}"
        eventually(lambda: is_ready(url), "llama.cpp")
        agents = {
            "chat": {"openai": {"url": f"{url}/v1"}},
            "responses": {"openai": {"url": f"{url}/v1", "api": "responses"}},
            "messages": {"anthropic": {"url": url, "model": "smollm2"}},
        }
        cls.names = list(agents)
        agents = {name: agent | {"price": PRICE} for name, agent in agents.items()}
        cls.gateway = Gateway(cls.shared, {"callers": callers("app"), "agents": agents}).start()
        cls.openai = openai.OpenAI(base_url=f"{cls.gateway.url}/v1", api_key=APP_KEY)
        cls.shared.enter_context(cls.openai)

    def test_check_reaches_it_in_each_of_its_apis(self):
        self.assertEqual(self.gateway.run("check", "--connect").count("ok: agent"), 3)

    def test_chat_is_charged_what_the_server_counted(self):
        for agent in self.names:
            with self.subTest(agent):
                raw = self.openai.chat.completions.with_raw_response.create(
                    model=agent, messages=user(QUESTION), temperature=0, max_tokens=16
                )
                self.assertIn("Paris", raw.parse().choices[0].message.content)
                self.assertEqual(tokens_charged(raw), raw.parse().usage.total_tokens)
                self.assertNotIn("x-usher-estimated", raw.headers)

    def test_a_streamed_response_is_continued(self):
        for agent in self.names:
            with self.subTest(agent):
                # The SDK's `stream` helper cannot read llama.cpp's events, even directly.
                *_, last = self.openai.responses.create(
                    model=agent, input=QUESTION, stream=True, **BRIEF
                )
                first = last.response
                self.assertIn("Paris", first.output_text)
                second = self.openai.responses.create(
                    model="auto", input="And of Italy?", previous_response_id=first.id, **BRIEF
                )
                self.assertGreater(second.usage.input_tokens, first.usage.total_tokens)
                self.assertIn("Rome", second.output_text)

    def test_an_anthropic_client_streams_from_its_chat_api(self):
        with anthropic.Anthropic(base_url=self.gateway.url, api_key=APP_KEY) as client:
            options = {"max_tokens": 16, "extra_body": {"temperature": 0}}
            with client.messages.stream(model="chat", messages=user(QUESTION), **options) as stream:
                self.assertIn("Paris", stream.get_final_text())

    def test_a_schema_constrains_the_answer(self):
        schema = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}}
        schema |= {"required": ["city"], "additionalProperties": False}
        text = {"format": {"type": "json_schema", "name": "answer", "schema": schema}}
        response = self.openai.responses.create(model="chat", input=QUESTION, text=text)
        self.assertEqual(json.loads(response.output_text), {"city": "Paris"})

    def test_embeddings(self):
        raw = self.openai.embeddings.with_raw_response.create(model="chat", input=["one", "two"])
        self.assertEqual([len(item.embedding) for item in raw.parse().data], [576, 576])
        self.assertEqual(tokens_charged(raw), raw.parse().usage.prompt_tokens)
