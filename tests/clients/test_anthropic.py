"""The official Anthropic client as a caller, and the other clients with an Anthropic agent."""

import json
from uuid import uuid4

import anthropic
from harness.a2a_client import answer
from harness.anthropic_agent import (
    CACHED_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    THOUGHT,
    AnthropicAgent,
    sign,
)
from harness.bodies import content_text, user
from harness.gateway import Gateway
from harness.mcp_client import REVISIONS, result_text
from harness.policy import callers, key_of
from harness.sdk_case import A2A_VERSIONS, BOTH, SdkCase, for_each
from harness.waiting import PATIENCE
from harness.world import NUMBERED, ROUTED, agents

TARGETS = ["chat", "claude", "new", "handbook/echo", "flow"]
TEXT = 'Oslo, "Å" and 東京'
POEM = "Write me a poem about the sea"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
RESULTS = {"weather": "rain", "clock": "noon"}
TOOLS = [{"name": name, "input_schema": SCHEMA} for name in RESULTS]
FUNCTIONS = [{"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in RESULTS]
# The same picture, as each API has it.
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
IMAGE_URL = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
QUESTION = {"type": "text", "text": "What is it like there?"}
SIGNED = {"type": "thinking", "thinking": THOUGHT, "signature": sign(THOUGHT)}
THINKING = {"max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": 1024}}
CACHE = {"cache_control": {"type": "ephemeral"}}


class AnthropicCase(SdkCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.claude, known = AnthropicAgent(cls.shared), agents(cls.world.urls, "")
        policy = {
            "callers": callers(*NUMBERED, "marker", paced={"rate": {"requests": "1/day"}}),
            "agents": {name: known[name] for name in ["new", "handbook"]}
            | {
                "chat": cls.agent.section(skills=known["chat"]["skills"]),
                "claude": cls.claude.section(skills={"poems": {"triggers": [POEM]}}),
                "flow": {"workflow": {"steps": {"only": {"agent": "chat", "input": "{{input}}"}}}},
            },
        }
        gateway = Gateway(cls.shared, policy).start()
        gateway.wait_for_skills(["handbook/echo", "new/flights"], "marker")
        cls.url = gateway.url


class AnthropicCaller(AnthropicCase):
    def client(self, key=None):
        options = {"api_key": key or self.key, "max_retries": 0, "timeout": PATIENCE}
        return self.stack.enter_context(anthropic.Anthropic(base_url=self.url, **options))

    def create(self, model, messages, stream=False, key=None, **options):
        request = {"model": model, "messages": messages, "max_tokens": 100} | options
        if not stream:
            return self.client(key).messages.create(**request)
        with self.client(key).messages.stream(**request) as events:
            return events.get_final_message()

    def assert_answer(self, message, text):
        self.assertEqual([(block.type, block.text) for block in message.content], [("text", text)])
        ending = (message.type, message.role, message.stop_reason)
        self.assertEqual(ending, ("message", "assistant", "end_turn"))

    def run_tools(self, model, stream, **options):
        """Goes round a tool loop once, and returns the message that asked for the tools."""
        asked = self.create(model, user([QUESTION]), stream, tools=TOOLS, **options)
        uses = [block for block in asked.content if block.type == "tool_use"]
        self.assertEqual(asked.stop_reason, "tool_use")
        self.assertEqual(
            [(u.name, u.input) for u in uses], [(n, {"city": "Oslo"}) for n in RESULTS]
        )
        results = [
            {"type": "tool_result", "tool_use_id": use.id, "content": RESULTS[use.name]}
            for use in uses
        ]
        turns = [*user([QUESTION]), {"role": "assistant", "content": asked.content}, *user(results)]
        done = self.create(model, turns, stream, tools=TOOLS, **options)
        self.assert_answer(done, "echo: rain, noon")
        return asked

    @for_each(target=TARGETS, stream=BOTH)
    def test_a_named_agent(self, target, stream):
        self.assert_answer(self.create(target, user(TEXT), stream), f"echo: {TEXT}")

    @for_each(text=[POEM, ROUTED["chat"], ROUTED["new"], ROUTED["handbook"]], stream=BOTH)
    def test_a_routed_request(self, text, stream):
        self.assert_answer(self.create("auto", user(text), stream), f"echo: {text}")
        self.assertEqual(bool(self.claude.got(text)), text == POEM)

    @for_each(stream=BOTH)
    def test_a_tool_loop_with_an_openai_agent(self, stream):
        self.run_tools("chat", stream)
        *_, asked, first, second = self.agent.calls[-1].body["messages"]
        ids = [call["id"] for call in asked["tool_calls"]]
        self.assertEqual([first["tool_call_id"], second["tool_call_id"]], ids)

    @for_each(stream=BOTH)
    def test_a_tool_loop_with_an_anthropic_agent(self, stream):
        self.run_tools("claude", stream)

    @for_each(stream=BOTH)
    def test_signed_thinking_passes_both_ways(self, stream):
        self.assertEqual(self.run_tools("claude", stream, **THINKING).content[0].to_dict(), SIGNED)
        sent = self.claude.calls[-1].body
        self.assertEqual(sent["thinking"], THINKING["thinking"])
        self.assertEqual(sent["messages"][1]["content"][0], SIGNED)

    @for_each(stream=BOTH)
    def test_the_cache_is_marked_and_its_usage_reported(self, stream):
        prompt = {
            "system": [{"type": "text", "text": str(uuid4())} | CACHE],
            "messages": user([QUESTION | CACHE]),
            "tools": [TOOLS[0] | CACHE],
        }
        for expected in [(CACHED_TOKENS, 0), (0, CACHED_TOKENS)]:
            usage = self.create("claude", stream=stream, **prompt).usage
            cached = (usage.cache_creation_input_tokens, usage.cache_read_input_tokens)
            self.assertEqual(cached, expected)
            self.assertEqual(
                (usage.input_tokens, usage.output_tokens), (INPUT_TOKENS, OUTPUT_TOKENS)
            )
        self.assertEqual({name: self.claude.calls[-1].body[name] for name in prompt}, prompt)

    def test_a_picture_reaches_an_openai_agent(self):
        self.create("chat", user([QUESTION, IMAGE]))
        self.assertEqual(self.agent.calls[-1].body["messages"], user([QUESTION, IMAGE_URL]))

    @for_each(target=[*TARGETS, "auto"])
    def test_tokens_are_counted(self, target):
        count = self.client().messages.count_tokens(model=target, messages=user(POEM))
        self.assertGreater(count.input_tokens, 0)

    def test_models(self):
        page = self.client().models.list(limit=100)
        ids = [model.id for model in page.data]
        self.assertLessEqual({"auto", *TARGETS}, set(ids))
        self.assertEqual((page.first_id, page.last_id, page.has_more), (ids[0], ids[-1], False))
        for model in page.data:
            self.assertEqual(model.type, "model")
            self.assertTrue(model.display_name and model.created_at.tzinfo, model)

    def assert_refused(self, exception, kind, *request, **options):
        for stream in BOTH:
            with self.assertRaises(exception) as raised:
                self.create(*request, stream, **options)
            body = raised.exception.body
            self.assertEqual((body["type"], body["error"]["type"]), ("error", kind))
            self.assertTrue(body["error"]["message"])

    def test_a_wrong_key_raises(self):
        refusal = anthropic.AuthenticationError, "authentication_error"
        self.assert_refused(*refusal, "chat", user("hi"), key="wrong")

    def test_a_rate_limit_raises(self):
        self.create("chat", user("hi"), key=key_of("paced"))
        refusal = anthropic.RateLimitError, "rate_limit_error"
        self.assert_refused(*refusal, "chat", user("hi"), key=key_of("paced"))

    def test_a_bad_request_raises_whether_usher_or_the_agent_finds_it(self):
        refusal = anthropic.BadRequestError, "invalid_request_error"
        self.assert_refused(*refusal, "chat", "not a list")
        forged = {"role": "assistant", "content": [SIGNED | {"signature": "forged"}, QUESTION]}
        self.assert_refused(*refusal, "claude", [*user("hi"), forged, *user("hi")], **THINKING)


class OtherCallers(AnthropicCase):
    def complete(self, messages, stream, **options):
        completions = self.openai().chat.completions
        request = {"model": "claude", "messages": messages, "tools": FUNCTIONS} | options
        if not stream:
            return completions.create(**request).choices[0]
        with completions.stream(**request) as events:
            return events.get_final_completion().choices[0]

    def run_tools(self, stream, **options):
        """Goes round a tool loop once, and returns the message that asked for the tools."""
        messages = [{"role": "system", "content": "Be brief."}, *user([QUESTION, IMAGE_URL])]
        asked = self.complete(messages, stream, **options)
        calls = asked.message.tool_calls
        self.assertEqual(asked.finish_reason, "tool_calls")
        functions = [(call.function.name, json.loads(call.function.arguments)) for call in calls]
        self.assertEqual(functions, [(name, {"city": "Oslo"}) for name in RESULTS])
        messages.append(asked.message)
        for call in calls:
            result = RESULTS[call.function.name]
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        done = self.complete(messages, stream, **options)
        self.assertEqual((done.message.content, done.finish_reason), ("echo: rain, noon", "stop"))
        return asked.message

    @for_each(stream=BOTH)
    def test_an_openai_tool_loop(self, stream):
        self.run_tools(stream)
        sent = self.claude.calls[-1].body
        self.assertEqual(content_text(sent["system"]), "Be brief.")
        self.assertEqual(sent["messages"][0]["content"], [QUESTION, IMAGE])
        self.assertEqual([tool["input_schema"] for tool in sent["tools"]], [SCHEMA] * 2)

    @for_each(stream=BOTH)
    def test_an_openai_tool_loop_keeps_signed_thinking(self, stream):
        asked = self.run_tools(stream, reasoning_effort="low")
        self.assertEqual(asked.reasoning_content, THOUGHT)
        # The SDK's stream helper merges lists by `index`, so a block may have one.
        [block] = asked.thinking_blocks
        self.assertEqual({name: block[name] for name in SIGNED}, SIGNED)
        self.assertEqual(self.claude.calls[-1].body["messages"][1]["content"][0], SIGNED)

    @for_each(version=A2A_VERSIONS, stream=BOTH)
    def test_an_a2a_client(self, version, stream):
        self.assertEqual(answer(self.a2a(version, "claude", stream).send(TEXT)), f"echo: {TEXT}")

    @for_each(revision=REVISIONS)
    def test_an_mcp_client(self, revision):
        result = self.mcp(revision).call_tool("ask", {"agent": "claude", "message": TEXT})
        self.assertEqual((result_text(result), result.is_error), (f"echo: {TEXT}", False))
