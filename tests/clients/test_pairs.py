"""Each official client reaches each kind of agent, whole and streamed, and is charged once."""

import queue

from harness.a2a_client import answer
from harness.mcp_client import REVISIONS, result_text
from harness.sdk_case import A2A_VERSIONS, BOTH, SdkCase, for_each
from harness.waiting import PATIENCE
from harness.world import ROUTED

TARGETS = ["chat", "new", "old", "handbook/echo"]
TEXT = 'Oslo, "Å" and 東京'


def agent_of(target):
    return target.partition("/")[0]


class OpenAiCaller(SdkCase):
    @for_each(target=TARGETS, stream=BOTH)
    def test_a_named_agent(self, target, stream):
        text, headers = self.chat(target, TEXT, stream)
        self.assertEqual(text, f"echo: {TEXT}")
        self.assertEqual(headers["x-usher-agent"], agent_of(target))
        self.expect_charges(agent_of(target))

    @for_each(agent=ROUTED)
    def test_a_routed_request(self, agent):
        self.assertEqual(self.chat("auto", ROUTED[agent])[0], f"echo: {ROUTED[agent]}")
        self.expect_charges(agent)

    @for_each(agent=["chat", "new", "old"])
    def test_a_chunk_arrives_while_the_agent_works(self, agent):
        gate = self.gate()
        chunks = self.openai().chat.completions.create(
            model=agent, messages=[{"role": "user", "content": gate.text}], stream=True
        )
        pieces = filter(None, (chunk.choices[0].delta.content for chunk in chunks))
        self.assertEqual(next(pieces), "echo: ")
        gate.open()
        self.assertEqual("".join(pieces), gate.text)

    @for_each(target=TARGETS)
    def test_the_stream_helper_builds_a_completion_with_usage(self, target):
        with self.openai().chat.completions.stream(
            model=target,
            messages=[{"role": "user", "content": TEXT}],
            stream_options={"include_usage": True},
        ) as stream:
            completion = stream.get_final_completion()
        message = completion.choices[0].message
        self.assertEqual((message.role, message.content), ("assistant", f"echo: {TEXT}"))
        usage = completion.usage
        self.assertEqual(usage.total_tokens, usage.prompt_tokens + usage.completion_tokens)


class A2aCaller(SdkCase):
    @for_each(version=A2A_VERSIONS, target=TARGETS, stream=BOTH)
    def test_a_named_agent(self, version, target, stream):
        events = self.a2a(version, target, stream).send(TEXT)
        self.assertEqual(answer(events), f"echo: {TEXT}")
        self.assertEqual((events[0].kind, events[-1].state), ("task", "completed"))
        self.assertEqual(len({(event.task, event.context) for event in events}), 1)
        self.assertEqual(len(events) > 1, stream)
        if version == "0.3" and stream:
            finals = [event.body.get("final", False) for event in events]
            self.assertEqual(finals, [False] * (len(events) - 1) + [True])
        self.expect_charges(agent_of(target))

    @for_each(version=A2A_VERSIONS, agent=ROUTED)
    def test_a_routed_request(self, version, agent):
        self.assertEqual(answer(self.a2a(version).send(ROUTED[agent])), f"echo: {ROUTED[agent]}")
        self.expect_charges(agent)

    @for_each(version=A2A_VERSIONS, target=TARGETS)
    def test_an_update_arrives_while_the_agent_works(self, version, target):
        gate = self.gate()
        events, seen = self.a2a(version, target, stream=True).start(gate.text), []
        for event in events:
            seen.append(event)
            # A tool's progress is the task's status.
            if (event.status_text if target == "handbook/echo" else answer(seen)) == "echo: ":
                gate.open()
        self.assertEqual(answer(seen), f"echo: {gate.text}")


class McpCaller(SdkCase):
    @staticmethod
    def request(target, text):
        if target == "handbook/echo":
            return "handbook__echo", {"text": text}
        return "ask", {"agent": target, "message": text}

    @for_each(revision=REVISIONS, target=TARGETS)
    def test_a_named_agent(self, revision, target):
        result = self.mcp(revision).call_tool(*self.request(target, TEXT))
        self.assertEqual((result_text(result), result.is_error), (f"echo: {TEXT}", False))
        self.expect_charges(agent_of(target))

    @for_each(revision=REVISIONS, agent=ROUTED)
    def test_a_routed_request(self, revision, agent):
        result = self.mcp(revision).call_tool("ask", {"message": ROUTED[agent]})
        self.assertEqual(result_text(result), f"echo: {ROUTED[agent]}")
        self.expect_charges(agent)

    @for_each(revision=REVISIONS, target=TARGETS)
    def test_progress_arrives_while_the_agent_works(self, revision, target):
        gate, messages = self.gate(), queue.Queue()

        async def report(progress, total, message):
            if message:
                messages.put(message)

        request = self.request(target, gate.text)
        call = self.mcp(revision).start("call_tool", *request, progress_callback=report)
        self.assertEqual(messages.get(timeout=PATIENCE), "echo: ")
        gate.open()
        self.assertEqual(result_text(call.result()), f"echo: {gate.text}")
        self.expect_charges(agent_of(target))
