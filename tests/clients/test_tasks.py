"""Workflows and push, between the official clients and agents on the official SDKs."""

import json
import queue
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from a2a import types
from a2a.compat.v0_3 import types as old_types
from google.protobuf.json_format import ParseDict
from support import mcp
from support.a2a import A2aClient, Event, answer
from support.case import A2A_AGENTS, A2A_VERSIONS, BOTH, Case, for_each
from support.processes import Gateway, eventually
from support.world import agents

POSTS = queue.Queue()
STEPS = {
    "one": {"agent": "old", "input": "{{input}}"},
    "two": {"agent": "handbook/echo", "needs": "one", "input": {"text": "{{one.text}}"}},
    "three": {"agent": "chat", "needs": "two", "input": "{{two.text}}"},
}


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        POSTS.put(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


class Tasks(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        stack = cls.enterClassContext(ExitStack())
        hook = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Hook))
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        stack.callback(hook.shutdown)
        cls.hook = f"http://127.0.0.1:{hook.server_port}"
        known = agents(cls.world.urls, "")
        cls.gateway = Gateway(
            stack,
            callers={"app": {"key": "app"}},
            agents={name: known[name] for name in ["chat", "new", "old", "handbook"]}
            | {"flow": {"workflow": {"steps": STEPS}}},
            tasks={"callbacks": {"hosts": [cls.hook], "secret": "a-secret-of-some-length"}},
        )
        cls.gateway.wait_for_skills(["handbook/echo", "old/hotels"], key="app")

    def client(self, version, target, stream=False):
        relay = self.world.urls["a2a_client_1" if version == "1.0" else "a2a_client_0_3"]
        return A2aClient(relay, f"{self.gateway.url}/a2a/{target}", "app", stream)

    def said(self, model, text):
        client = self.world.openai.with_options(api_key="app", base_url=f"{self.gateway.url}/v1")
        messages = [{"role": "user", "content": text}]
        reply = client.chat.completions.create(model=model, messages=messages)
        return reply.choices[0].message.content

    def test_every_client_gets_the_same_answer_from_a_workflow(self):
        expected = self.said("chat", self.said("handbook/echo", self.said("old", "hello")))
        self.assertEqual(self.said("flow", "hello"), expected)
        for version in A2A_VERSIONS:
            for stream in BOTH:
                self.assertEqual(
                    answer(self.client(version, "flow", stream).send("hello")), expected
                )
        for revision in mcp.REVISIONS:
            with mcp.connect(f"{self.gateway.url}/mcp/flow", "app", revision) as session:
                result = session.call_tool("ask", {"message": "hello"})
                self.assertEqual(result.content[0].text, expected)

    @for_each(version=A2A_VERSIONS)
    def test_a_steps_question_is_answered_in_the_workflows_task(self, version):
        client = self.client(version, "flow")
        [task] = client.send("book")
        self.assertEqual(task.state, "input-required")
        [task] = client.send("Monday", taskId=task.task)
        self.assertEqual(task.state, "completed")
        self.assertIn("Monday", answer([task]))

    @for_each(version=A2A_VERSIONS, agent=A2A_AGENTS)
    def test_a_task_is_pushed_when_it_ends(self, version, agent):
        client, gate = self.client(version, agent), self.gate()
        [task] = client.send(gate.text, wait=False)
        eventually(gate.reached, "the agent")
        client.call("set_push", id=task.task, url=f"{self.hook}/tasks")
        gate.open()
        post = POSTS.get(timeout=15)
        if version == "1.0":
            ParseDict(post, types.StreamResponse())
        else:
            old_types.Task.model_validate(post)
        pushed = Event("task", post.get("task", post))
        self.assertEqual((pushed.task, pushed.state), (task.task, "completed"))
        self.assertEqual(answer([pushed]), answer([client.get(task.task)]))
