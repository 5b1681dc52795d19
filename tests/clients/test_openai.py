"""The official OpenAI client against the usher binary."""

import json
import time

import jwt
import openai
from cryptography.hazmat.primitives.asymmetric import rsa
from harness.bodies import user
from harness.case import Case
from harness.gateway import Gateway
from harness.server import Peer

TOOL = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
SIGNING_KEY = rsa.generate_private_key(public_exponent=65537, key_size=2048)


class Issuer(Peer):
    """Publishes the signing key."""

    def get(self, wire):
        key = jwt.algorithms.RSAAlgorithm.to_jwk(SIGNING_KEY.public_key(), as_dict=True)
        wire.reply({"keys": [key | {"kid": "k1"}]})


class OpenAiClient(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        keys = Issuer(cls.shared).url
        policy = {
            "callers": {
                "app": {"key": "app"},
                "paced": {"key": "paced", "rate": {"requests": "1/s"}},
                "broke": {"key": "broke", "budget": {"usd": 0, "per": "day"}},
                "outsider": {"key": "outsider", "agents": []},
            },
            "jwt": {"issuer": "idp", "audience": "usher", "jwks_url": keys, "caller": "app"},
            "agents": {
                "billing": {
                    "openai": {"url": cls.agent.url, "model": "m"},
                    "price": {"input_per_million": 2.5, "output_per_million": 10},
                    "skills": {"refund": {"triggers": ["I was charged twice"]}},
                }
            },
        }
        cls.url = Gateway(cls.shared, policy).start().url

    def client(self, key="app"):
        return self.enterContext(openai.OpenAI(base_url=f"{self.url}/v1", api_key=key))

    def chat(self, key="app", content="hi", model="billing", **options):
        completions = self.client(key).chat.completions
        return completions.create(model=model, messages=user(content), **options)

    def test_an_existing_client_needs_only_a_new_base_url(self):
        raw = self.client().chat.completions.with_raw_response.create(
            model="gpt-4o", messages=user("I got charged twice"), extra_body={"top_k": 3}
        )
        self.assertEqual(raw.parse().choices[0].message.content, "echo: I got charged twice")
        self.assertEqual(raw.headers["x-usher-skill"], "refund")
        self.assertEqual(raw.headers["x-usher-cost-usd"], "0.0000775")
        self.assertEqual(raw.request_id, raw.headers["x-usher-request-id"])
        sent = self.agent.calls[-1].body
        self.assertEqual((sent["model"], sent["top_k"]), ("m", 3))

    def test_every_chunk_has_a_choice_unless_usage_was_asked_for(self):
        chunks = self.chat(content="你好", stream=True)
        text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        self.assertEqual(text, "echo: 你好")
        chunks = list(self.chat(stream=True, stream_options={"include_usage": True}))
        self.assertEqual(chunks[-1].usage.total_tokens, 10)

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
        self.assertEqual(self.agent.calls[-1].body["messages"], messages)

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
        self.assertEqual(self.chat(key=token).usage.total_tokens, 10)
