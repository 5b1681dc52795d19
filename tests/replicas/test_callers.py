"""A caller that is renamed or removed on one replica is so on all."""

from harness.policy import callers, key_of, room_for
from harness.replica_case import ReplicaCase
from harness.waiting import becomes


class Callers(ReplicaCase):
    def setUp(self):
        super().setUp()
        self.policy = {"callers": callers(app=room_for(10), leaver={}, idle={})}
        self.a, self.b, self.c = self.start_replicas(self.policy, with_redis=False)
        for replica in self.replicas:
            self.addCleanup(replica.kill)

    def apply(self, replica, callers):
        replica.write(self.with_echo({"callers": callers}))
        self.everywhere(lambda each: set(each.read("keys")["callers"]), set(callers))

    def audited(self, action):
        entries = self.a.read("audit")["entries"]
        return [entry["detail"] for entry in entries if entry["action"] == action]

    def test_spend_and_keys_follow_a_rename(self):
        made = self.a.run("keys", "create", "app").strip()
        for replica in self.in_turn(4):
            replica.chat("app").expect(200)
        self.apply(self.b, {"shop": self.policy["callers"]["app"]})
        for replica in self.replicas:
            replica.chat("app", key=made).expect(200)
        self.assertEqual(self.spend_all(self.c, "app"), 3)
        self.assertEqual(self.audited("caller.rename"), [{"from": "app", "to": "shop"}])

    def test_a_key_that_moves_takes_its_spend_along(self):
        for _ in range(4):
            self.a.chat("app").expect(200)
        self.apply(self.a, {"idle": room_for(10) | {"key": [key_of("idle"), key_of("app")]}})
        self.assertEqual(self.spend_all(self.c, "app"), 6)

    def test_a_removal_ends_keys_once_and_a_start_with_an_old_file_ends_none(self):
        ended = self.a.run("keys", "create", "leaver").strip()
        self.apply(self.b, callers(app={}))
        self.apply(self.b, callers(app={}, leaver={}, newcomer={}))
        self.everywhere(lambda replica: replica.chat("leaver", key=ended).status, 401)
        becomes(lambda: len(self.audited("key.end")), 1)

        kept = self.b.run("keys", "create", "newcomer").strip()
        self.c.stop()
        self.c.start().chat("newcomer", key=kept).expect(200)
        self.assertEqual([key["state"] for key in self.c.read("keys")["keys"]], ["ended", "active"])

    def test_every_replica_logs_a_removed_limit_and_one_audits_it(self):
        self.apply(self.b, callers(app={}))
        self.everywhere(lambda replica: replica.log.count("removes a limit"), 1)
        becomes(lambda: sum("removed_limits" in each for each in self.audited("policy.load")), 1)
