"""The official OpenAI client's Responses API, against agents of each protocol."""

import json

import openai
from harness.anthropic_agent import THOUGHT, AnthropicAgent
from harness.case import Case
from harness.gateway import Gateway
from harness.policy import APP_KEY, callers
from harness.sdk_case import BOTH, SdkCase, for_each
from harness.waiting import eventually
from pydantic import BaseModel

TARGETS = ["chat", "new", "old", "handbook/echo"]
TOOL = {"type": "function", "name": "weather", "parameters": {"type": "object"}}


def respond(client, stream, **options):
    if not stream:
        return client.responses.create(**options)
    with client.responses.stream(**options) as events:
        numbers = [event.sequence_number for event in events]
        assert numbers == list(range(len(numbers))), numbers
        return events.get_final_response()


class AnyAgent(SdkCase):
    @for_each(target=TARGETS, stream=BOTH)
    def test_a_follow_up_returns_to_the_same_agent(self, target, stream):
        first = respond(self.openai(), stream, model=target, input="Å, 東京")
        self.assertEqual((first.status, first.output_text), ("completed", "echo: Å, 東京"))
        second = respond(
            self.openai(), stream, model="auto", input="more", previous_response_id=first.id
        )
        self.assertEqual(second.output_text, "echo: more")
        self.expect_charges(*[target.partition("/")[0]] * 2)

    @for_each(target=TARGETS)
    def test_a_background_response(self, target):
        responses, gate = self.openai().responses, self.gate()
        queued = responses.create(model=target, input=gate.text, background=True)
        eventually(gate.reached, "the agent")
        self.assertEqual(responses.retrieve(queued.id).status, "in_progress")
        gate.open()
        with responses.stream(response_id=queued.id) as events:
            self.assertEqual(events.get_final_response().output_text, f"echo: {gate.text}")
        responses.delete(queued.id)
        self.assertRaises(openai.NotFoundError, responses.retrieve, queued.id)

    def test_cancelling_hangs_up_on_the_agent(self):
        responses, gate = self.openai().responses, self.gate()
        queued = responses.create(model="chat", input=gate.text, background=True)
        eventually(gate.reached, "the agent")
        self.assertEqual(responses.cancel(queued.id).status, "cancelled")
        eventually(gate.cancelled, "the hang-up")


class Models(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.claude = AnthropicAgent(cls.shared)
        agents = {"chat": cls.agent.section(), "messages": cls.claude.section()}
        url = Gateway(cls.shared, {"callers": callers("app"), "agents": agents}).start().url
        cls.client = cls.shared.enter_context(openai.OpenAI(base_url=f"{url}/v1", api_key=APP_KEY))

    def test_a_tool_loop_keeps_signed_reasoning(self):
        for stream in BOTH:
            with self.subTest(stream=stream):
                options = {"tools": [TOOL], "reasoning": {"effort": "low"}}
                first = respond(self.client, stream, model="messages", input="hi", **options)
                reasoning, *_, call = first.output
                self.assertEqual(reasoning.summary[0].text, THOUGHT)
                self.assertEqual(json.loads(call.arguments), {"city": "Oslo"})
                result = {"type": "function_call_output", "call_id": call.call_id, "output": "rain"}
                options |= {"input": [result], "previous_response_id": first.id}
                second = respond(self.client, stream, model="auto", **options)
                self.assertEqual(second.output_text, "echo: rain")
                turn = self.claude.calls[-1].body["messages"][1]["content"]
                self.assertEqual(turn[0]["thinking"], THOUGHT)

    def test_pictures_files_and_a_schema_reach_a_chat_agent(self):
        class Seats(BaseModel):
            count: int

        content = [
            {"type": "input_text", "text": "Count them"},
            {"type": "input_image", "image_url": "data:image/png;base64,AAAA"},
            {
                "type": "input_file",
                "filename": "a.pdf",
                "file_data": "data:application/pdf;base64,BBBB",
            },
        ]
        self.client.responses.with_raw_response.parse(
            model="chat", input=[{"role": "user", "content": content}], text_format=Seats
        )
        sent = self.agent.calls[-1].body
        kinds = [part["type"] for part in sent["messages"][0]["content"]]
        self.assertEqual(kinds, ["text", "image_url", "file"])
        self.assertEqual(sent["response_format"]["json_schema"]["schema"]["required"], ["count"])

    def test_a_cut_stream_raises(self):
        with self.assertRaisesRegex(openai.APIError, "before its answer was complete"):
            list(self.client.responses.create(model="chat", input="cut", stream=True))
