"""The official OpenAI client against the usher binary."""

import json
import os
import subprocess
import tempfile
import threading
import time
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jwt
import openai
from cryptography.hazmat.primitives.asymmetric import rsa

USAGE = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
SIGNING_KEY = rsa.generate_private_key(public_exponent=65537, key_size=2048)
received = []


class Agent(BaseHTTPRequestHandler):
    """Greets, or calls a tool when it is given one. It also publishes the signing key."""

    def log_message(self, *_):
        pass

    def reply(self, content_type, body):
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        key = jwt.algorithms.RSAAlgorithm.to_jwk(SIGNING_KEY.public_key(), as_dict=True)
        self.reply("application/json", json.dumps({"keys": [key | {"kid": "k1"}]}))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        received.append(request)
        envelope = {"id": "c", "created": 1, "model": "m"}
        if not request.get("stream"):
            message = {"role": "assistant", "content": "Hello 你好"}
            choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
            body = envelope | {"object": "chat.completion", "choices": choices, "usage": USAGE}
            return self.reply("application/json", json.dumps(body))

        deltas = [{"role": "assistant", "content": "Hello "}, {"content": "你好"}]
        finish_reason = "stop"
        if "tools" in request and request["messages"][-1]["role"] != "tool":
            start = {"id": "t1", "type": "function", "function": {"name": "weather"}}
            pieces = [start] + [{"function": {"arguments": a}} for a in ['{"city":', '"Oslo"}']]
            deltas = [{"role": "assistant"}] + [{"tool_calls": [p | {"index": 0}]} for p in pieces]
            finish_reason = "tool_calls"
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        if request["messages"][-1]["content"] == "cut":
            return self.reply("text/event-stream", f"data: {json.dumps(chunks[0])}\n\n")
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]})
        chunks.append({"choices": [], "usage": USAGE})
        events = [json.dumps(envelope | {"object": "chat.completion.chunk"} | c) for c in chunks]
        self.reply("text/event-stream", "".join(f"data: {e}\n\n" for e in [*events, "[DONE]"]))


def user(content):
    return [{"role": "user", "content": content}]


class OpenAiClient(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        agent = ThreadingHTTPServer(("127.0.0.1", 0), Agent)
        threading.Thread(target=agent.serve_forever, daemon=True).start()
        cls.addClassCleanup(agent.server_close)
        url = f"http://127.0.0.1:{agent.server_port}"
        policy = {
            "version": 1,
            "listen": "127.0.0.1:0",
            "callers": {
                "app": {"key": "app"},
                "paced": {"key": "paced", "rate": {"requests": "1/s"}},
                "broke": {"key": "broke", "budget": {"usd": 0, "per": "day"}},
                "outsider": {"key": "outsider", "agents": []},
            },
            "jwt": {"issuer": "idp", "audience": "usher", "jwks_url": url, "caller": "app"},
            "agents": {
                "billing": {
                    "openai": {"url": url, "model": "m"},
                    "price": {"input_per_million": 2.5, "output_per_million": 10},
                    "skills": {"refund": {"triggers": ["I was charged twice"]}},
                }
            },
        }
        folder = cls.enterClassContext(tempfile.TemporaryDirectory())
        Path(folder, "usher.yaml").write_text(json.dumps(policy))
        command = [os.environ["USHER"], "serve"]
        usher = cls.enterClassContext(subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE))
        cls.addClassCleanup(usher.terminate)
        lines = map(json.loads, usher.stderr)
        cls.address = next(line["address"] for line in lines if line["message"] == "listening")

    def client(self, key="app"):
        return self.enterContext(openai.OpenAI(base_url=f"http://{self.address}/v1", api_key=key))

    def chat(self, key="app", content="hi", model="billing", **options):
        completions = self.client(key).chat.completions
        return completions.create(model=model, messages=user(content), **options)

    def test_an_existing_client_needs_only_a_new_base_url(self):
        raw = self.client().chat.completions.with_raw_response.create(
            model="gpt-4o", messages=user("I got charged twice"), extra_body={"top_k": 3}
        )
        self.assertEqual(raw.parse().choices[0].message.content, "Hello 你好")
        self.assertEqual(raw.headers["x-usher-skill"], "refund")
        self.assertEqual(raw.headers["x-usher-cost-usd"], "0.00015")
        self.assertEqual(raw.request_id, raw.headers["x-usher-request-id"])
        self.assertEqual((received[-1]["model"], received[-1]["top_k"]), ("m", 3))

    def test_every_chunk_has_a_choice_unless_usage_was_asked_for(self):
        text = "".join(chunk.choices[0].delta.content or "" for chunk in self.chat(stream=True))
        self.assertEqual(text, "Hello 你好")
        chunks = list(self.chat(stream=True, stream_options={"include_usage": True}))
        self.assertEqual(chunks[-1].usage.total_tokens, 30)

    def test_a_streamed_tool_call_and_its_result(self):
        completions = self.client().chat.completions
        picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
        messages = user([{"type": "text", "text": "I was charged twice"}, picture])
        with completions.stream(model="auto", messages=messages, tools=[TOOL]) as stream:
            call = stream.get_final_completion().choices[0].message.tool_calls[0]
        self.assertEqual(json.loads(call.function.arguments), {"city": "Oslo"})

        messages.append({"role": "assistant", "content": None, "tool_calls": [call.to_dict()]})
        messages.append({"role": "tool", "tool_call_id": call.id, "content": "rain"})
        completions.create(model="auto", messages=messages, tools=[TOOL])
        self.assertEqual(received[-1]["messages"], messages)

    def test_models(self):
        ids = [model.id for model in self.client().models.list()]
        self.assertEqual(ids, ["auto", "billing", "billing/refund"])
        self.assertEqual(self.client().models.retrieve("billing/refund").id, "billing/refund")

    def test_refusals_are_typed_and_not_retried(self):
        for options, kind, code in [
            ({"key": "wrong"}, openai.AuthenticationError, "unauthenticated"),
            ({"key": "outsider"}, openai.PermissionDeniedError, "forbidden"),
            ({"key": "broke"}, openai.APIStatusError, "budget_exceeded"),
            ({"model": "billing/x"}, openai.NotFoundError, "not_found"),
            ({"model": "auto"}, openai.UnprocessableEntityError, "no_route"),
        ]:
            with self.subTest(code), self.assertRaises(kind) as raised:
                self.chat(**options)
            self.assertEqual(raised.exception.code, code)
            self.assertEqual(raised.exception.request.headers["x-stainless-retry-count"], "0")

    def test_the_client_waits_out_a_rate_limit_by_itself(self):
        answers = [self.chat(key="paced").choices[0].finish_reason for _ in range(3)]
        self.assertEqual(answers, ["stop"] * 3)

    def test_a_cut_stream_raises(self):
        with self.assertRaisesRegex(openai.APIError, "before its answer was complete"):
            list(self.chat(content="cut", stream=True))

    def test_an_rs256_token_from_another_library_serves_as_the_key(self):
        claims = {"iss": "idp", "aud": "usher", "sub": "u1", "exp": time.time() + 60}
        token = jwt.encode(claims, SIGNING_KEY, "RS256", headers={"kid": "k1"})
        self.assertEqual(self.chat(key=token).usage.total_tokens, 30)
