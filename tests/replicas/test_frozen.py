"""A database that 9caa2e2 wrote opens whole, and its work goes on. See tests/fixtures."""

import json
import shutil
import subprocess

from harness.bodies import CHAT, chat, rpc
from harness.frozen import FIXTURES, Rooms, Travel, endpoint_ids
from harness.policy import APP_KEY
from harness.replica_case import ReplicaCase, make_replica
from harness.stores import dump, new_database, postgres_program, sql

RELEASE = FIXTURES / "9caa2e2"
MANIFEST = json.loads((RELEASE / "postgres/manifest.json").read_text())
KEYS, TASKS = MANIFEST["keys"], MANIFEST["tasks"]


class Thawed(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        """A gateway that has not started, on a copy of the store. Every agent is up now."""
        super().setUpClass()
        cls.travel, cls.rooms, cls.database = Travel(cls.shared), Rooms(cls.shared), new_database()
        cls.gateway = make_replica(
            cls.shared, (RELEASE / "policy.yaml").read_text(), audit_key=None, storage=cls.database
        )
        cls.everyone.append(cls.gateway)
        agents = {"ECHO": cls.agent, "SLOW": cls.agent, "DOWN": cls.agent}
        for name, agent in (agents | {"TRAVEL": cls.travel, "ROOMS": cls.rooms}).items():
            cls.gateway.environment[f"{name}_URL"] = f"{agent.url}/v1"
        cls.travel.finish_earlier("work at an agent")

        state = shutil.copytree(
            RELEASE / "postgres/usher.state", cls.gateway.folder / "usher.state"
        )
        script = (RELEASE / "postgres/dump.sql").read_text()
        for name, new in endpoint_ids(cls.gateway.environment).items():
            old = MANIFEST["endpoints"][name]
            script = script.replace(old, new)
            (state / f"offers/{old}.json").rename(state / f"offers/{new}.json")
        load = [postgres_program("psql"), "-Xq1", "-v", "ON_ERROR_STOP=1", "-f-", cls.database]
        subprocess.run(load, input=script, text=True, stdout=subprocess.DEVNULL, check=True)

    def recipients(self, text):
        return [call.body["model"] for call in self.agent.got(text)]

    def answer(self, text, answer, key=APP_KEY):
        return self.gateway.post(key, f"/v1/tasks/{TASKS[text]}/input", {"text": answer})

    def result(self, text):
        return self.gateway.settled(TASKS[text], "completed")["text"]


class Stopped(Thawed):
    def test_the_ledger_and_the_audit_log_are_as_they_were(self):
        rows = self.gateway.run_json("usage", "--by", "caller,agent")["rows"]
        columns = MANIFEST["usage"][0]
        self.assertCountEqual(
            [{key: row[key] for key in columns} for row in rows], MANIFEST["usage"]
        )
        self.assertEqual(len(self.gateway.ledger()), sum(row["attempts"] for row in rows))
        self.gateway.run("keys", "create", "app")
        self.gateway.run("audit", "verify", "--head", MANIFEST["audit_head"])


class KeyInTheDatabase(Thawed):
    def test_one_command_moves_it_out(self):
        gateway, key = (
            self.gateway,
            sql(self.database, "SELECT value FROM settings WHERE name = 'audit_key'"),
        )
        self.assertIn("usher audit move-key", gateway.start().log)
        (gateway.folder / "taken").write_text("a key for something else")
        self.assertIn("another key", gateway.fail("audit", "move-key", "taken"))
        self.assertIn(key, dump(self.database))

        gateway.run("audit", "move-key", "audit.key")
        self.assertNotIn(key, dump(self.database))
        self.assertEqual((gateway.folder / "audit.key").stat().st_mode & 0o077, 0)
        gateway.chat("app").expect(200)
        gateway.stop()
        self.assertIn("audit.key_file", gateway.fail_to_start())

        gateway.file.write_text(
            gateway.file.read_text().replace("audit: {", "audit: {key_file: audit.key, ")
        )
        self.assertIn("guest", gateway.start().models("app"))
        gateway.run("audit", "verify", "--head", MANIFEST["audit_head"])
        actions = [entry["action"] for entry in gateway.read("audit")["entries"]]
        self.assertIn("audit.move_key", actions)


class Serving(Thawed):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.gateway.start()

    def test_keys_budgets_registrations_and_the_policy_hold(self):
        gateway = self.gateway
        statuses = {name: gateway.post(key, CHAT, chat("hi")).status for name, key in KEYS.items()}
        self.assertEqual(statuses, {"active": 200, "revoked": 401, "alice": 200, "bob": 402})
        self.assertEqual(self.spend_all(gateway, "thrifty"), 2)
        self.assertEqual(
            gateway.chat("app", "registered", model="relay").content, "echo: registered"
        )
        self.assertIn("guest", gateway.models("app"))
        # Only the store's policy has this caller.
        gateway.chat("latecomer").expect(200)
        self.assertEqual(gateway.read("policy/versions/2")["note"], "Add a caller")

    def test_keyed_requests_get_their_first_replies(self):
        for repeat in MANIFEST["repeats"]:
            with self.subTest(repeat["body"]):
                body = json.loads(repeat["body"])
                reply = self.gateway.post(repeat["key"], repeat["path"], body, repeat["headers"])
                self.assertEqual(reply.headers["x-usher-repeat"], "true")
                self.assertEqual(reply.text, repeat["reply"])
        for text in ("keyed", "keyed stream", "by its id"):
            self.assertEqual(self.recipients(text), [])
        self.assertEqual(self.rooms.calls, [])

    def test_conversations_go_on(self):
        for name, key in {"app": APP_KEY, "alice": KEYS["alice"]}.items():
            self.gateway.send(key, "echo", question := f"Is this {name}?", contextId="talk")
            [sent] = self.agent.got(question)
            history = [turn["content"] for turn in sent.body["messages"]]
            self.assertEqual(history, [f"I am {name}", f"echo: I am {name}", question])

        named = {"x-usher-conversation-id": "trip"}
        self.assertEqual(
            self.gateway.chat("app", "Monday", named, model="auto").content, "echo: Monday"
        )
        self.gateway.send(APP_KEY, "travel", "Tuesday", taskId=TASKS["book a ferry"])
        self.assertEqual(self.travel.task_of["Monday"], "task: book a train")
        self.assertEqual(self.travel.task_of["Tuesday"], "task: book a ferry")

    def test_work_that_is_safe_to_send_finishes_by_itself(self):
        for text, recipients in {
            "completed": [],
            "queued": ["down"],
            "queued over A2A": ["down"],
            "idempotent in flight": ["harmless"],
            "holding a lock": ["harmless"],
            "waiting for a lock": ["harmless"],
            "work at an agent": [],
        }.items():
            self.assertEqual(self.result(text), f"echo: {text}")
            self.assertEqual(self.recipients(text), recipients)
        self.assertEqual(self.travel.got("work at an agent"), [])
        self.assertEqual(
            self.result("fan-out queued"), "echo: fan-out queued and echo: fan-out queued"
        )
        self.assertEqual(self.recipients("fan-out queued"), ["limited"])
        get = rpc("GetTask", {"id": TASKS["queued over A2A"]})
        mirrored = self.gateway.post(APP_KEY, "/a2a", get).result
        self.assertEqual(mirrored["status"]["state"], "TASK_STATE_COMPLETED")

    def test_work_that_may_have_run_waits_for_a_decision(self):
        for text in ("in doubt", "in flight", "fan-out in doubt", "fan-out in flight"):
            self.gateway.settled(TASKS[text], "needs_decision")
            self.assertEqual(self.recipients(text), [])
            self.answer(text, "retry").expect(200)
            self.assertTrue(self.result(text).endswith(f"echo: {text}"))
            self.assertEqual(self.recipients(text), ["slow"])

        seen = {"revision": self.gateway.settled(TASKS["failed"], "failed").get("revision")}
        self.gateway.admin("POST", f"/api/tasks/{TASKS['failed']}/retry", seen).expect(200)
        self.assertEqual(self.result("failed"), "echo: failed")

    def test_questions_take_their_answers(self):
        for text, answer, result in [
            ("book a flight", "Friday", "echo: Friday"),
            ("book a hotel", "Sunday", "echo: Sunday"),
            ("step failed", "use: done by hand", "done by hand"),
            ("approval", "approve", "echo: send echo: approval"),
        ]:
            self.answer(text, answer).expect(200)
            self.assertEqual(self.result(text), result)
            self.assertEqual(self.recipients(text), [])
        self.assertEqual(self.travel.task_of["Friday"], "task: book a flight")
        self.assertEqual(self.travel.task_of["Sunday"], "task: book a hotel")
        [callback] = self.gateway.read(f"tasks/{TASKS['approval']}")["callbacks"]
        self.assertEqual(callback["origin"], "http://127.0.0.1:0")

        named = {"x-usher-conversation-id": "contract"}
        reply = self.gateway.chat("app", "approve", named, model="auto")
        self.assertEqual(reply.content, "echo: send echo: approval in a conversation")

        self.answer("approval by alice", "approve", KEYS["bob"]).expect(404)
        self.answer("approval by alice", "approve", KEYS["alice"]).expect(200)
        self.assertEqual(self.result("approval by alice"), "echo: send echo: approval by alice")
