"""PostgreSQL takes no NUL in text, and no long key in an index. Callers can send both."""

import secrets

from harness.bodies import rpc
from harness.policy import callers, room_for
from harness.replica_case import ReplicaCase
from harness.waiting import becomes

NUL = "before\0after"


class OddText(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        known = callers("app", "named", staff={"per_user": room_for(2)})
        cls.a, cls.b = cls.start_replicas({"callers": known, "recording": {"enabled": True}}, 2)

    def tearDown(self):
        """Whatever was sent, later calls still reach the ledger and the list of requests."""
        later = self.a.chat("app").id
        becomes(lambda: later in [row["root"] for row in self.b.ledger()], True)
        becomes(lambda: self.b.admin("GET", f"/api/requests/{later}").status, 200)
        self.a.wait_until(store="up")

    def test_a_call_is_charged_whatever_its_user_is_called(self):
        for user in (NUL, "\0", "退款 '\\"):
            self.a.chat("named", user=user).expect(200)
        becomes(lambda: self.b.outcomes("named"), ["ok"] * 3)

    def test_such_a_user_has_one_budget(self):
        for user in (NUL, f"{NUL}\0"):
            replies = [replica.chat("staff", user=user) for replica in self.in_turn(2)]
            self.assertEqual([reply.status for reply in replies], [200, 200])
            self.everywhere(lambda each, user=user: each.chat("staff", user=user).status, 402)

    def test_a_message_is_recorded_and_can_be_searched_for(self):
        reply = self.a.chat("app", NUL)
        becomes(lambda: "before" in self.b.admin("GET", f"/api/requests/{reply.id}").text, True)
        self.assertLess(self.b.admin("GET", "/api/requests?q=before%00after").status, 500)

    def test_a_task_and_a_repeat_keep_their_text(self):
        task = self.a.submit("app", NUL, user=NUL)
        self.assertEqual(self.b.task_in("completed", "app", task)["text"], f"echo: {NUL}")
        for replica in self.replicas:
            reply = replica.chat("app", NUL, {"idempotency-key": "odd"})
            self.assertEqual(reply.content, f"echo: {NUL}")

    def test_an_id_that_a_caller_invents_jams_nothing(self):
        for id in (NUL, secrets.token_hex(5000)):
            message = {"messageId": id, "role": "ROLE_USER", "parts": [{"text": NUL}]}
            for body in (
                rpc("SendMessage", {"message": message | {"contextId": id}}),
                rpc("GetTask", {"id": id}),
                rpc("ListTasks", {"contextId": id}),
            ):
                reply = self.a.request("app", "POST", "/a2a/echo", body)
                self.assertLess(reply.status, 500, reply.text)
        self.a.request("app", "GET", "/v1/tasks/before%00after").expect(404)
