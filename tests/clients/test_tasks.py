"""Workflows and push, between the official clients and agents on the official SDKs."""

from a2a import types
from a2a.compat.v0_3 import types as old_types
from google.protobuf.json_format import ParseDict
from harness.a2a_client import Event, answer
from harness.gateway import Gateway
from harness.mcp_client import REVISIONS
from harness.policy import callers
from harness.receiver import Receiver
from harness.sdk_case import A2A_AGENTS, A2A_VERSIONS, BOTH, SdkCase, for_each
from harness.waiting import eventually
from harness.world import NUMBERED, agents

STEPS = {
    "one": {"agent": "old", "input": "{{input}}"},
    "two": {"agent": "handbook/echo", "needs": "one", "input": {"text": "{{one.text}}"}},
    "three": {"agent": "chat", "needs": "two", "input": "{{two.text}}"},
}


class Tasks(SdkCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.receiver = Receiver(cls.shared)
        known = agents(cls.world.urls, "")
        policy = {
            "callers": callers(*NUMBERED, "marker"),
            "agents": {name: known[name] for name in ["chat", "new", "old", "handbook"]}
            | {"flow": {"workflow": {"steps": STEPS}}},
            "tasks": {
                "callbacks": {"hosts": [cls.receiver.url], "secret": "a-secret-of-some-length"}
            },
        }
        gateway = Gateway(cls.shared, policy).start()
        gateway.wait_for_skills(["handbook/echo", "old/hotels"], "marker")
        cls.url = gateway.url

    def said(self, model, text):
        return self.chat(model, text)[0]

    def test_every_client_gets_the_same_answer_from_a_workflow(self):
        expected = self.said("chat", self.said("handbook/echo", self.said("old", "hello")))
        self.assertEqual(self.said("flow", "hello"), expected)
        for version in A2A_VERSIONS:
            for stream in BOTH:
                self.assertEqual(answer(self.a2a(version, "flow", stream).send("hello")), expected)
        for revision in REVISIONS:
            result = self.mcp(revision, "flow").call_tool("ask", {"message": "hello"})
            self.assertEqual(result.content[0].text, expected)

    @for_each(version=A2A_VERSIONS)
    def test_a_steps_question_is_answered_in_the_workflows_task(self, version):
        client = self.a2a(version, "flow")
        [task] = client.send("book")
        self.assertEqual(task.state, "input-required")
        [task] = client.send("Monday", taskId=task.task)
        self.assertEqual(task.state, "completed")
        self.assertIn("Monday", answer([task]))

    @for_each(version=A2A_VERSIONS, agent=A2A_AGENTS)
    def test_a_task_is_pushed_when_it_ends(self, version, agent):
        client, gate = self.a2a(version, agent), self.gate()
        [task] = client.send(gate.text, wait=False)
        eventually(gate.reached, "the agent")
        client.call("set_push", id=task.task, url=f"{self.receiver.url}/tasks")
        gate.open()
        post = self.receiver.wait_for(task.task)[0].body
        if version == "1.0":
            ParseDict(post, types.StreamResponse())
        else:
            old_types.Task.model_validate(post)
        pushed = Event("task", post.get("task", post))
        self.assertEqual((pushed.task, pushed.state), (task.task, "completed"))
        self.assertEqual(answer([pushed]), answer([client.get(task.task)]))
