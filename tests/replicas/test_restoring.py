"""`usher restore` on PostgreSQL."""

from harness.gateway import Gateway
from harness.policy import callers, room_for
from harness.replica_case import ReplicaCase
from harness.stores import dump, new_database
from harness.waiting import together

POLICY = {"callers": callers("app", thrifty=room_for(5))}
KEYED = {"idempotency-key": "after the backup"}


class Restoring(ReplicaCase):
    def back_up_and_go_on(self):
        """Two running replicas that have moved on from their backup."""
        a, b = self.start_replicas(POLICY, count=2, with_redis=False)
        self.key = a.run_json("keys", "create", "app")["key"]
        self.text = self.agent.hold()
        self.task = a.submit("app", self.text)
        self.agent.wait_for(self.text)
        a.run("backup", "backup.db")
        self.backup = a.folder / "backup.db"

        self.agent.release(self.text)
        a.task_in("completed", "app", self.task)
        b.run("keys", "revoke", self.key)
        b.chat("app", "keyed", KEYED).expect(200)
        self.assertEqual(self.spend_all(b, "thrifty"), 5)
        return a, b

    def check_parked(self, replica):
        replica.task_in("needs_decision", "app", self.task)
        self.assertEqual(len(self.agent.got(self.text)), 1)

    def test_a_store_is_replaced_in_place_and_forgets_nothing_that_forbids(self):
        a, b = self.back_up_and_go_on()
        policy = a.read("policy")
        text = policy["text"].replace('"usd": 5', '"usd": 6')
        a.admin("PUT", "/api/policy", {"text": text, "base": policy["version"]}).expect(200)
        head = a.run_json("audit", "verify")["head"]
        self.assertIn("running", a.fail("restore", self.backup))
        a.stop()
        self.assertIn("running", a.fail("restore", self.backup))
        b.kill()

        a.run("restore", self.backup)
        [kept] = (a.folder / "usher.state/restores").glob("replaced-*.db")
        self.assertEqual(
            self.new_replica(POLICY, storage=str(kept)).outcomes("thrifty"), ["ok"] * 5
        )
        together(Gateway.start, [a, b])
        self.check_parked(b)
        b.chat("app", key=self.key).expect(401)
        self.assertEqual(b.chat("app", "keyed", KEYED).headers["x-usher-repeat"], "true")
        self.assertEqual(self.spend_all(b, "thrifty"), 1)
        for replica in (a, b):
            replica.run("audit", "verify", "--head", head)

    def test_an_empty_database_takes_a_backup_though_replicas_saved_later_heads(self):
        a, b = self.back_up_and_go_on()
        together(Gateway.stop, [a, b])
        database = new_database()
        for replica in (a, b):
            replica.own["storage"] = database
            replica.write(replica.policy)
        stranger = self.new_replica(POLICY, storage=database, audit_key="a key of another store")
        self.assertIn("audit.key_file", stranger.fail("restore", self.backup))
        self.assertNotIn(self.task, dump(database))

        self.assertIn("usher keys list", a.run("restore", self.backup))
        b.run("keys", "create", "app")
        self.check_parked(b.start())
        for replica in (a, b):
            replica.run("audit", "verify")

    def test_migrating_from_a_backup_parks_its_tasks_too(self):
        self.back_up_and_go_on()
        new = self.new_replica(POLICY, storage=(database := new_database()))
        new.run("migrate", "--from", self.backup, "--to", database)
        self.check_parked(new.start())
        new.run("audit", "verify")
