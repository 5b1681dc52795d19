"""`usher migrate` and `usher backup` lose nothing."""

import shutil
import threading

from harness.policy import AUDIT_KEY, callers, room_for
from harness.replica_case import ReplicaCase
from harness.stores import dump, new_database
from harness.waiting import becomes, eventually, meanwhile

POLICY = {"callers": callers("app", "other", thrifty=room_for(5))}
KEYED = {"idempotency-key": "before the move"}


def totals(replica):
    return replica.run_json("usage", "--by", "caller,agent,day")


def own_key(replica):
    """The audit key that a gateway on SQLite has made."""
    return (replica.folder / "usher.db.state/audit.key").read_text().strip()


class Migrate(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        """A gateway on SQLite that has some of everything, and has stopped."""
        super().setUpClass()
        cls.old = old = cls.new_replica(POLICY).start()
        cls.key = old.run_json("keys", "create", "app")["key"]
        revoked = old.run_json("keys", "create", "app")
        old.run("keys", "revoke", revoked["id"])
        cls.revoked = revoked["key"]
        old.admin("PUT", "/api/agents/guest", cls.agent.section()).expect(201)
        for caller in ["app", "other", "thrifty"] * 3:
            old.chat(caller, user="Zoë").expect(200)
        keyed = old.chat("app", "keyed", KEYED)
        cls.task = old.submit("app", "in the background")
        old.task_in("completed", "app", cls.task)
        old.stop()
        old.run("usage", "correct", keyed.id, "--cost", "0.25", "--reason", "a discount")

    def test_everything_works_as_before(self):
        database, file = new_database(), self.old.folder / "usher.db"
        before = file.read_bytes()
        self.old.run("migrate", "--to", database)
        self.assertTrue(file.read_bytes() == before, "the SQLite file has changed")

        # It has a folder of its own, and so none of the old gateway's files.
        new = self.new_replica(POLICY, storage=database, audit_key=own_key(self.old))
        self.assertEqual(totals(new), totals(self.old))
        self.assertEqual(new.ledger(), self.old.ledger())
        new.run("audit", "verify")
        new.start()
        new.chat("app", key=self.key).expect(200)
        new.chat("app", key=self.revoked).expect(401)
        self.assertIn("guest", new.models("app"))
        self.assertEqual(new.task("app", self.task)["text"], "echo: in the background")
        self.assertEqual(new.chat("app", "keyed", KEYED).headers["x-usher-repeat"], "true")
        self.assertEqual(self.spend_all(new, "thrifty"), 2)
        new.run("keys", "create", "other")
        new.run("audit", "verify")

    def test_the_key_stays_out_of_the_database_and_no_other_fits(self):
        keyless = self.new_replica(POLICY, storage=(database := new_database()), audit_key=None)
        # A start that came too early does not spoil the database.
        keyless.fail_to_start()
        self.assertIn("audit.key_file", self.old.run("migrate", "--to", database))
        self.assertNotIn(own_key(self.old), dump(database))
        self.assertIn("audit.key_file", keyless.fail_to_start())
        stranger = self.new_replica(POLICY, storage=database)
        self.assertIn("audit.key_file", stranger.fail_to_start())

        elsewhere = ["--from", self.old.folder / "usher.db", "--to", empty := new_database()]
        self.assertIn("another key", stranger.fail("migrate", *elsewhere))
        self.assertNotIn("ledger", dump(empty))

    def test_a_target_that_is_not_empty_is_refused_untouched(self):
        database = new_database()
        self.old.run("migrate", USHER_MIGRATE_TO=database)
        before = dump(database)
        self.assertIn("empty", self.old.fail("migrate", "--to", database))
        self.assertEqual(dump(database), before)

    def test_a_running_gateway_is_not_moved_and_a_killed_one_loses_no_call(self):
        database, old = new_database(), self.new_replica(POLICY).start()
        self.assertRegex(old.fail("migrate", "--to", database), "running|[Ss]top")
        served = [old.chat("app").id for _ in range(5)]
        old.kill()
        old.run("migrate", "--to", database)
        new = self.new_replica(POLICY, storage=database)
        self.assertCountEqual([row["root"] for row in new.ledger()], served)


class Backup(ReplicaCase):
    def back_up_under_load(self, replicas):
        """The copy, the ids of the calls that it must have, and a key."""
        source, served, done = replicas[0], [], threading.Event()
        key = source.run_json("keys", "create", "app")["key"]
        self.assertEqual(self.spend_all(source, "thrifty"), 5)

        def load(replica):
            for _ in range(2000):
                (reply := replica.chat("app")).expect(200)
                served.append(reply.id)
                if done.wait(0.01):
                    break

        workers = [meanwhile(load, replica) for replica in replicas * 2]
        try:
            stored = eventually(lambda: len(rows := source.ledger()) > 50 and rows, "some calls")
            source.run("backup", "backup.db")
        finally:
            done.set()
        for worker in workers:
            worker.result()
        becomes(lambda: len(source.ledger("app")), len(served))
        return source.folder / "backup.db", {row["root"] for row in stored}, key

    def check_restored(self, replica, stored, key):
        rows = replica.ledger()
        self.assertLessEqual(stored, {row["root"] for row in rows})
        # The sums are stored apart from the rows, so they agree only in a copy of one moment.
        self.assertEqual(sum(row["attempts"] for row in totals(replica)["rows"]), len(rows))
        replica.run("audit", "verify")
        replica.start().chat("app", key=key).expect(200)
        replica.chat("thrifty").expect(402)
        replica.stop()

    def test_a_copy_of_postgres_is_restored_to_either_database(self):
        replicas = self.start_replicas(POLICY, with_redis=False)
        copy, *expected = self.back_up_under_load(replicas)
        content = copy.read_bytes()
        self.assertIn("exists", replicas[0].fail("backup", "backup.db"))
        self.assertTrue(copy.read_bytes() == content, "the copy was overwritten")

        on_sqlite = self.new_replica(POLICY, storage="usher.db", audit_key=AUDIT_KEY)
        on_sqlite.run("restore", copy)
        self.check_restored(on_sqlite, *expected)

        on_postgres = self.new_replica(POLICY, storage=(database := new_database()))
        on_postgres.run("migrate", "--from", copy, "--to", database)
        self.check_restored(on_postgres, *expected)
        # The replicas that were copied are nothing to the restored store.
        self.assertEqual(on_postgres.run_json("replicas")["replicas"], [])

    def test_a_copy_of_sqlite_is_restored_with_its_audit_key(self):
        source, restored = self.new_replica(POLICY).start(), self.new_replica(POLICY)
        copy, *expected = self.back_up_under_load([source])
        (restored.folder / "usher.db.state").mkdir()
        shutil.copy(source.folder / "usher.db.state/audit.key", restored.folder / "usher.db.state")
        restored.run("restore", copy)
        self.check_restored(restored, *expected)
