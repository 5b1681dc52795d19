"""Keys and agents that come and go at run time do so on every replica."""

import time

from harness.policy import callers
from harness.replica_case import ReplicaCase
from harness.waiting import becomes, together


class Registry(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.start_replicas({"callers": callers("app")}, with_redis=False)

    def register(self, replica, name, query=""):
        replica.admin("PUT", f"/api/agents/{name}{query}", self.agent.section()).expect(201)

    def audited(self, action, name):
        entries = self.replicas[0].read("audit?limit=200")["entries"]
        return sum(entry["action"] == action and name in str(entry["detail"]) for entry in entries)

    def test_a_key_is_made_on_one_replica_and_revoked_on_another(self):
        a, b, _ = self.replicas
        made = a.admin("POST", "/api/keys", {"caller": "app"}).expect(201)
        self.everywhere(lambda replica: replica.chat("app", key=made["key"]).status, 200)
        self.assertLess(b.admin("DELETE", f"/api/keys/{made['id']}").status, 300)
        self.everywhere(lambda replica: replica.chat("app", key=made["key"]).status, 401)

    def test_a_key_is_made_and_revoked_by_commands(self):
        a, b, _ = self.replicas
        made = a.run_json("keys", "create", "app")
        self.everywhere(lambda replica: replica.chat("app", key=made["key"]).status, 200)
        b.run("keys", "revoke", made["id"])
        self.everywhere(lambda replica: replica.chat("app", key=made["key"]).status, 401)

    def test_an_agent_is_registered_on_one_replica_and_removed_on_another(self):
        a, b, _ = self.replicas
        self.register(a, "guest")
        self.everywhere(lambda replica: "guest" in replica.models("app"), True)
        self.assertEqual(b.chat("app", model="guest").headers["x-usher-agent"], "guest")
        b.admin("DELETE", "/api/agents/guest").expect(204)
        self.everywhere(lambda replica: "guest" in replica.models("app"), False)

    def test_agents_that_register_at_once_on_different_replicas_all_stay(self):
        names = {f"twin-{number}": replica for number, replica in enumerate(self.in_turn(6))}
        together(lambda name: self.register(names[name], name), list(names))
        self.everywhere(lambda replica: replica.models("app") & set(names), set(names))

    def test_heartbeats_to_any_replica_keep_an_agent_on_all(self):
        a, b, c = self.replicas
        lease = 3
        self.register(a, "tenant", f"?lease={lease}s")
        until = time.monotonic() + lease + 2
        while time.monotonic() < until:
            b.admin("POST", "/api/agents/tenant/heartbeat").expect(204)
            self.assertIn("tenant", a.models("app"))
            time.sleep(0.2)
        self.assertIn("tenant", c.models("app"))

        self.everywhere(lambda replica: "tenant" in replica.models("app"), False)
        c.admin("POST", "/api/agents/tenant/heartbeat").expect(404)
        becomes(lambda: self.audited("agent.expire", "tenant"), 1)

    def test_all_replicas_write_one_audit_chain(self):
        def make_key(replica):
            replica.admin("POST", "/api/keys", {"caller": "app", "name": "chained"}).expect(201)

        together(make_key, self.in_turn(30))
        becomes(lambda: self.audited("key.create", "chained"), 30)
        for replica in self.replicas:
            self.assertEqual(replica.read("audit/verify")["problems"], [])
            replica.run("audit", "verify")
