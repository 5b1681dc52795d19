"""Real servers behind the gateway, on the transports that are not their protocols' usual ones."""

import os
import sys

from harness.a2a_client import answer
from harness.bodies import user
from harness.gateway import Gateway
from harness.mcp_client import MODERN, result_text
from harness.policy import callers
from harness.processes import start_peer
from harness.sdk_case import A2A_VERSIONS, BOTH, SdkCase, for_each
from harness.waiting import eventually
from harness.world import INSTALLED, NUMBERED


class Services(SdkCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        urls = cls.world.urls
        service = start_peer(cls.shared, [sys.executable, "-m", "harness.peers.fastapi_service"])()
        templates = {"body": {"question": "{{text}}"}, "answer": "{{reply.answer}}"}
        agents = {
            "whole": {"http": {"url": f"{service}/ask"} | templates},
            "lines": {"http": {"url": f"{service}/stream"} | templates},
            "orders": {"openapi": {"spec": f"{service}/openapi.json", "url": service}},
            "rest-new": {"a2a": {"url": f"{urls['a2a_agent_1']}/trains"}},
            "rest-old": {"a2a": {"url": f"{urls['a2a_agent_0_3']}/ferries"}},
            "sse": {
                "mcp": {"url": f"{urls['mcp_server']}/sse"},
                "skills": {"echo": {"text_argument": "text"}},
            },
        }
        gateway = Gateway(cls.shared, {"callers": callers(*NUMBERED), "agents": agents}).start()
        skills = ["orders/order", "rest-new/trains", "rest-old/ferries", "sse/echo"]
        gateway.wait_for_skills(skills, NUMBERED[0])
        cls.url = gateway.url

    @for_each(target=["whole", "lines", "rest-new", "rest-old", "sse/echo"], stream=BOTH)
    def test_each_answers_a_chat(self, target, stream):
        self.assertEqual(self.chat(target, user('"Å"\n'), stream)[0], 'echo: "Å"\n')

    @for_each(version=A2A_VERSIONS, target=["rest-new", "rest-old"])
    def test_a_task_over_rest_is_cancelled(self, version, target):
        client, gate = self.a2a(version, target), self.gate()
        self.assertEqual(answer(client.send("hi")), "echo: hi")
        [task] = client.send(gate.text, wait=False)
        eventually(gate.reached, "the agent")
        client.call("cancel", id=task.task)
        eventually(gate.cancelled, "the agent to stop")

    def test_an_operation_is_a_tool(self):
        client = self.mcp(MODERN, "orders")
        self.assertEqual(client.tool_names(), {"order"})
        found = client.call_tool("order", {"number": "7", "fields": ["a", "b"]})
        self.assertEqual(found.structured_content, {"number": 7, "fields": ["a", "b"]})
        for number, cause in [(0, "No such order"), ("seven", "valid integer")]:
            result = client.call_tool("order", {"number": number})
            self.assertTrue(result.is_error)
            self.assertIn(cause, result_text(result))

    def test_what_a_wrapper_started_ends_with_the_gateway(self):
        script = f"sleep 600 & echo $! >>pids; {INSTALLED}/bin/mcp-server-time"
        agents = {"time": {"mcp": {"command": ["sh", "-c", script]}}}
        gateway = Gateway(self.stack, {"callers": callers("app"), "agents": agents}).start()
        gateway.wait_for_skills(["time/convert_time"], "app")
        gateway.stop()
        for pid in (gateway.folder / "pids").read_text().split():
            eventually(lambda pid=pid: not is_running(pid), "its child to end")


def is_running(pid):
    """One that has ended but has not been reaped has no program."""
    return os.path.exists(f"/proc/{pid}/exe")
