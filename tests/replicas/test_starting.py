"""What a replica makes of the stores that it is pointed at."""

import socket

from harness.gateway import Gateway
from harness.policy import AUDIT_KEY, callers, room_for
from harness.processes import temporary_folder
from harness.replica_case import ReplicaCase
from harness.stores import PASSWORD, Redis, dump, new_database, sql
from harness.waiting import becomes, together

POLICY = {"callers": callers("app", thrifty=room_for(5))}
WRONG = "wrong-horse-c41d07"


class Starting(ReplicaCase):
    def test_replicas_that_start_together_make_one_store(self):
        a, *_ = self.start_replicas(POLICY, count=5, with_redis=False)
        self.everywhere(lambda replica: replica.chat("app").status, 200)
        self.assertEqual(sql(self.stores["storage"], "SELECT count(*) FROM schema_version"), "1")
        self.assertEqual(len(a.read("policy/versions")["versions"]), 1)
        self.assertEqual([replica.complaints() for replica in self.replicas], [[]] * 5)
        a.run("audit", "verify")
        together(Gateway.stop, self.replicas)

    def test_a_silent_first_host_is_passed_over(self):
        silent = self.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        hosts = new_database().replace("@", f"@127.0.0.1:{silent.getsockname()[1]},")
        url = f"{hosts}?connect_timeout=3&gssencmode=disable"
        self.new_replica(POLICY, storage=url).start().chat("app").expect(200)

    def test_replicas_may_share_their_folder(self):
        own = {"storage": new_database(), "state": str(temporary_folder(self.shared))}
        a, b, c = [self.new_replica(POLICY, **own) for _ in range(3)]
        together(Gateway.start, [a, b])
        for replica in (a, b, a):
            replica.chat("thrifty").expect(200)
        a.kill()
        # It replays the journal of the one that died, and leaves the other's alone.
        c.start()
        b.chat("thrifty").expect(200)
        self.assertEqual(self.spend_all(c, "thrifty"), 1)
        becomes(lambda: c.outcomes("thrifty"), ["ok"] * 5)

    def test_two_stores_that_share_a_folder_keep_their_own_calls(self):
        state = str(temporary_folder(self.shared))
        real, trial = [self.new_replica(POLICY, storage=new_database(), state=state) for _ in "ab"]
        real.start().chat("app").expect(200)
        real.kill()
        self.assertEqual(trial.start().outcomes("app"), [])
        self.assertEqual(real.outcomes("app"), ["ok"])

    def test_a_store_from_a_newer_usher_is_refused_untouched(self):
        replica = self.new_replica(POLICY, storage=(database := new_database())).start()
        replica.chat("app").expect(200)
        replica.stop()
        sql(database, "UPDATE schema_version SET version = 999")
        before = dump(database)
        self.assertIn("newer", replica.fail_to_start())
        for command in (["usage"], ["keys", "create", "app"], ["backup", "backup.db"]):
            self.assertIn("newer", replica.fail(*command))
        self.assertEqual(dump(database), before)

    def test_a_new_store_needs_its_key_in_a_file(self):
        keyless = self.new_replica(POLICY, storage=(database := new_database()), audit_key=None)
        self.assertIn("audit.key_file", keyless.fail_to_start())
        self.assertIn("audit.key_file", keyless.fail("keys", "create", "app"))
        self.new_replica(POLICY, storage=database).start().chat("app").expect(200)
        self.assertNotIn(AUDIT_KEY, dump(database))
        self.assertIn("audit.key_file", keyless.fail_to_start())
        stranger = self.new_replica(POLICY, storage=database, audit_key="a key of another store")
        self.assertIn("audit.key_file", stranger.fail_to_start())

    def test_a_database_that_does_not_exist_is_named(self):
        replica = self.new_replica(POLICY, storage=(database := f"{new_database()}_not"))
        self.assertIn(database.rpartition("/")[2], replica.fail_to_start())


class Passwords(ReplicaCase):
    def guarded(self, password):
        return new_database(owner="guarded").replace("usher@", f"guarded:{password}@")

    def redis_url(self, password):
        return Redis(self.shared, password=PASSWORD).url.replace("//", f"//:{password}@")

    def check_refusal(self, said):
        self.assertRegex(said.lower(), "password|authentication")
        self.assertNotIn(WRONG, said)

    def test_a_wrong_password_for_postgres_is_reported_but_not_shown(self):
        replica = self.new_replica(POLICY, storage=(url := self.guarded(WRONG)))
        self.check_refusal(replica.fail_to_start())
        self.check_refusal(replica.fail("usage"))
        on_sqlite = self.new_replica(POLICY).start()
        on_sqlite.stop()
        self.check_refusal(on_sqlite.fail("migrate", "--to", url))

    def test_a_wrong_password_for_redis_is_reported_but_not_shown(self):
        replica = self.new_replica(POLICY, storage=new_database(), redis=self.redis_url(WRONG))
        replica.start().wait_until(store="up", redis="down")
        self.check_refusal("\n".join(replica.complaints()))
        self.assertNotIn(WRONG, replica.log)

    def test_a_url_that_cannot_be_read_is_not_shown(self):
        for own in (
            {"storage": f"postgres://guarded:{WRONG}@127.0.0.1:port/usher"},
            {"storage": new_database(), "redis": f"redis://:{WRONG}@127.0.0.1:port"},
        ):
            self.assertNotIn(WRONG, self.new_replica(POLICY, **own).fail_to_start())

    def test_the_right_passwords_work_and_show_nowhere(self):
        stores = {"storage": self.guarded(PASSWORD), "redis": self.redis_url(PASSWORD)}
        replica = self.new_replica(POLICY, **stores).start()
        replica.wait_until(store="up", redis="up")
        replica.chat("thrifty").expect(200)
        [version] = replica.read("policy/versions")["versions"]
        paths = ["policy", f"policy/versions/{version['number']}", "replicas", "audit"]
        shown = {path: str(replica.read(path)) for path in paths}
        for command in (["check"], ["replicas"], ["backup", "backup.db"]):
            done = replica.command(*command)
            self.assertEqual(done.returncode, 0, done.stderr)
            shown[command[0] + " command"] = done.stdout + done.stderr
        shown |= {
            "metrics": replica.admin("GET", "/metrics").text,
            "readyz": str(replica.readiness()),
            "log": replica.log,
            "store": dump(stores["storage"]),
        }
        self.assertEqual([place for place, text in shown.items() if PASSWORD in text], [])

    def test_a_password_comes_from_a_variable(self):
        replica = self.new_replica(POLICY, storage=self.guarded("${DB_PASSWORD}"))
        replica.environment["DB_PASSWORD"] = PASSWORD
        replica.start().chat("thrifty").expect(200)
        becomes(lambda: replica.outcomes("thrifty"), ["ok"])
