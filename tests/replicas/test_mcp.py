"""An MCP server's question in the middle of a call is answered through another replica."""

from contextlib import contextmanager

from harness import web
from harness.bodies import rpc
from harness.mcp_server import McpServer
from harness.policy import callers, key_of
from harness.replica_case import ReplicaCase
from harness.waiting import becomes, eventually

CLIENT = {"name": "test", "version": "1"}
CAPABILITIES = {"elicitation": {"form": {}}}


def on(day):
    return {"action": "accept", "content": {"day": day}}


def booking(room):
    return {"name": "rooms__book", "arguments": {"room": room}}


class Mcp(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.rooms = McpServer(cls.shared)
        known = callers("app", "earlier", "modern", "stranger")
        cls.start_replicas({"callers": known, "agents": {"rooms": cls.rooms.section()}})

    def new_session(self, caller):
        """The headers of a session of 2025-11-25 that began on the third replica."""
        hello = {
            "protocolVersion": "2025-11-25",
            "capabilities": CAPABILITIES,
            "clientInfo": CLIENT,
        }
        reply = self.replicas[2].request(caller, "POST", "/mcp", rpc("initialize", hello))
        return {
            "mcp-protocol-version": reply.result["protocolVersion"],
            "mcp-session-id": reply.headers["mcp-session-id"],
        }

    @contextmanager
    def asked(self, caller, session, room):
        """The id of the question that a call on the first replica gets, and its later events."""
        call = rpc("tools/call", booking(room), id=7)
        url = self.replicas[0].url
        with web.opened(url, "POST", "/mcp", key_of(caller), call, session) as stream:
            events = web.events(stream)
            question = next(events)
            self.assertEqual(question["params"]["message"], "Which day?")
            yield question["id"], events

    def modern_call(self, replica, caller, room, id, **params):
        meta = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientInfo": CLIENT,
            "io.modelcontextprotocol/clientCapabilities": CAPABILITIES,
        }
        headers = {
            "mcp-protocol-version": "2026-07-28",
            "mcp-method": "tools/call",
            "mcp-name": "rooms__book",
        }
        call = rpc("tools/call", booking(room) | {"_meta": meta} | params, id)
        return replica.request(caller, "POST", "/mcp", call, headers)

    def test_in_an_earlier_revision_the_answer_finds_the_open_stream(self):
        _, b, c = self.replicas
        session = self.new_session("earlier")
        with self.asked("earlier", session, "attic") as (id, events):
            for replica, caller, day in [(c, "stranger", "never"), (b, "earlier", "Friday")]:
                answer = {"jsonrpc": "2.0", "id": id, "result": on(day)}
                replica.request(caller, "POST", "/mcp", answer, session).expect(202)
            self.assertEqual(next(events)["result"]["content"][0]["text"], "attic: Friday")
        becomes(lambda: b.outcomes("earlier"), ["ok"])

    def test_in_an_earlier_revision_a_cancellation_finds_the_call(self):
        session = self.new_session("app")
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}
        with self.asked("app", session, "cellar") as (_, events):
            self.replicas[1].request("app", "POST", "/mcp", cancel, session).expect(202)
            id = self.rooms.got("cellar")[0].body["id"]
            eventually(lambda: id in self.rooms.cancellations, "the server to be told")
            self.assertEqual(list(events), [])

    def test_in_2026_07_28_the_retry_gets_the_result_of_the_paused_call(self):
        a, b, c = self.replicas
        asked = self.modern_call(a, "modern", "hall", 1).result
        [(name, question)] = asked["inputRequests"].items()
        self.assertEqual(question["params"]["message"], "Which day?")
        retry = {"requestState": asked["requestState"], "inputResponses": {name: on("Monday")}}

        self.assertIn("error", self.modern_call(c, "stranger", "hall", 2, **retry).json)
        done = self.modern_call(b, "modern", "hall", 3, **retry)
        self.assertEqual(done.result["content"][0]["text"], "hall: Monday")
        self.assertRegex(done.text, r'"id": ?3\b')
        self.assertIn("error", self.modern_call(c, "modern", "hall", 4, **retry).json)
        self.assertEqual(len(self.rooms.got("hall")), 1)
        becomes(lambda: b.outcomes("modern"), ["ok"])
