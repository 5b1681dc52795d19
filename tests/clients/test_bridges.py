"""What OpenAI and MCP callers get from agents of another protocol, beyond plain text."""

import json
import time
from contextlib import closing
from http.client import HTTPConnection

import openai
from harness.mcp_client import REVISIONS, result_text
from harness.sdk_case import A2A_AGENTS, BOTH, SdkCase, for_each
from harness.waiting import eventually
from harness.world import ROUTED

POLLED = ["new-polled", "old-polled"]
QUOTE = {"price": 12.5, "currency": "EUR"}


def turns(*texts):
    roles = ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


class OpenAiCaller(SdkCase):
    @for_each(agent=A2A_AGENTS, stream=BOTH)
    def test_the_next_turn_answers_a_question(self, agent, stream):
        named = {"extra_headers": {"x-usher-conversation-id": "trip"}}
        question, headers = self.chat(agent, "book", stream, **named)
        self.assertEqual(question, "Which day?")
        # A stream's headers may have gone out before the agent asked.
        if not stream:
            self.assertEqual(headers["x-usher-task-state"], "input-required")
        text, _ = self.chat("auto", turns("book", question, "Tuesday"), stream, **named)
        self.assertEqual(text, "Booked for Tuesday")
        self.expect_charges(agent, agent)

    @for_each(agent=A2A_AGENTS)
    def test_a_named_conversation_keeps_its_context(self, agent):
        named = {"extra_headers": {"x-conversation-id": "trip"}}
        first, _ = self.chat(agent, "one", **named)
        text, _ = self.chat(agent, turns("one", first, "recall"), **named)
        self.assertEqual(json.loads(text), ["one"])

    @for_each(agent=A2A_AGENTS)
    def test_with_no_id_the_history_is_a_transcript(self, agent):
        question, _ = self.chat(agent, "book")
        text, _ = self.chat(agent, turns("book", question, "Tuesday"))
        self.assertRegex(text, r"(?s)^echo: .*book.*Which day\?.*Tuesday")

    @for_each(agent=POLLED, stream=BOTH)
    def test_a_polled_agents_data_is_json_text(self, agent, stream):
        self.assertEqual(json.loads(self.chat(agent, "A quote, please", stream)[0]), QUOTE)
        self.expect_charges(agent)

    @for_each(agent=A2A_AGENTS, stream=BOTH)
    def test_a_reply_with_no_task(self, agent, stream):
        self.assertEqual(self.chat(agent, "greet", stream)[0], "Hello")

    @for_each(stream=BOTH)
    def test_json_becomes_a_tools_arguments(self, stream):
        text, _ = self.chat("handbook/area", '{"width": 2.5, "depth": 3}', stream)
        self.assertEqual(json.loads(text), {"square_metres": 7.5})

    @for_each(target=[*A2A_AGENTS, "handbook/echo"], stream=BOTH)
    def test_a_failure_raises(self, target, stream):
        with self.assertRaisesRegex(openai.APIError, "No seats left") as raised:
            self.chat(target, "fail", stream)
        self.assertEqual(raised.exception.code, "agent_error")

    @for_each(target=[*A2A_AGENTS, "handbook/echo"])
    def test_leaving_cancels_the_work(self, target):
        gate = self.gate()
        # The blocking client can leave only by timing out, so a plain connection stands in.
        with closing(HTTPConnection(self.url.removeprefix("http://"))) as connection:
            body = json.dumps({"model": target, "messages": turns(gate.text)})
            headers = {"authorization": f"Bearer {self.key}", "content-type": "application/json"}
            connection.request("POST", "/v1/chat/completions", body, headers)
            eventually(gate.reached, "the agent")
        eventually(gate.cancelled, "the agent to be cancelled")


class McpCaller(SdkCase):
    @for_each(revision=REVISIONS, agent=A2A_AGENTS)
    def test_ask_returns_the_id_to_answer_a_question_with(self, revision, agent):
        client = self.mcp(revision)
        question = client.call_tool("ask", {"agent": agent, "message": "book"})
        self.assertFalse(question.is_error)
        self.assertIn("Which day?", result_text(question))
        conversation = question.structured_content["conversation_id"]
        # Many hosts show a model only the text.
        self.assertIn(conversation, result_text(question))
        reply = {"message": ROUTED["chat"], "conversation_id": conversation}
        self.assertEqual(
            result_text(client.call_tool("ask", reply)), f"Booked for {ROUTED['chat']}"
        )
        self.expect_charges(agent, agent)

    @for_each(revision=REVISIONS, agent=["chat", *A2A_AGENTS])
    def test_an_agents_own_endpoint_offers_ask_and_keeps_turns(self, revision, agent):
        client = self.mcp(revision, agent)
        self.assertEqual(client.tool_names(), {"ask"})
        client.call_tool("ask", {"message": "one", "conversation_id": "trip"})
        result = client.call_tool("ask", {"message": "recall", "conversation_id": "trip"})
        self.assertEqual(json.loads(result_text(result)), ["one"])

    @for_each(revision=REVISIONS, agent=POLLED)
    def test_a_polled_agents_data_arrives(self, revision, agent):
        result = self.mcp(revision).call_tool("ask", {"agent": agent, "message": "A quote, please"})
        self.assertEqual(json.loads(result_text(result)), QUOTE)
        self.expect_charges(agent)

    @for_each(revision=REVISIONS, target=[*A2A_AGENTS, "handbook/echo"])
    def test_a_failure_is_a_tools_error(self, revision, target):
        result = self.mcp(revision).call_tool("ask", {"agent": target, "message": "fail"})
        self.assertTrue(result.is_error)
        self.assertIn("No seats left", result_text(result))

    def cancel_at_the_agent(self, revision, target):
        gate = self.gate()
        call = self.mcp(revision).start("call_tool", "ask", {"agent": target, "message": gate.text})
        eventually(gate.reached, "the agent")
        call.cancel()
        return gate

    @for_each(revision=REVISIONS, target=[*A2A_AGENTS, "handbook/echo"])
    def test_cancelling_the_call_cancels_the_work(self, revision, target):
        eventually(self.cancel_at_the_agent(revision, target).cancelled, "the cancellation")

    @for_each(revision=[revision for revision in REVISIONS if revision < "2026"])
    def test_a_notice_of_cancellation_cancels_a_chat_agents_work(self, revision):
        eventually(self.cancel_at_the_agent(revision, "chat").cancelled, "the cancellation")

    def test_hanging_up_leaves_a_chat_agents_answer_to_be_charged(self):
        gate = self.cancel_at_the_agent("2026-07-28", "chat")
        time.sleep(0.5)
        self.assertFalse(gate.cancelled())
        gate.open()
        self.expect_charges("chat", outcome="aborted")
