"""The others take over a dead replica's tasks, locks, idempotency keys and slots."""

import signal

from harness.a2a_agent import A2aAgent
from harness.policy import callers
from harness.receiver import Receiver
from harness.replica_case import ReplicaCase
from harness.stores import sql
from harness.waiting import becomes, eventually, meanwhile


class Takeover(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        """One replica is killed, and one frozen, in the middle of all their work."""
        super().setUpClass()
        cls.travel, cls.receiver = A2aAgent(cls.shared), Receiver(cls.shared)
        one_at_once = {"rate": {"concurrent": 1}}
        first = {"agent": "echo", "input": "first step"}
        second = {"agent": "safe", "input": "{{input.text}}", "needs": ["first"]}
        locked = {"agent": "echo", "input": "{{input.text}}", "lock": "the repository"}
        policy = {
            "callers": callers("app", orphaned=one_at_once, lasting=one_at_once),
            "tasks": cls.receiver.section(),
            "agents": {
                "safe": cls.agent.section(idempotent=True),
                "travel": cls.travel.section(),
                "two-steps": {"workflow": {"steps": {"first": first, "second": second}}},
                "locked": {"workflow": {"steps": {"only": locked}}},
            },
        }
        cls.a, cls.b, victim, cls.frozen = cls.start_replicas(policy, count=4)

        names = ["safe", "unsafe", "run", "lock", "key", "orphaned", "lasting", "frozen"]
        cls.texts = texts = {name: cls.agent.hold() for name in names}
        callback = {"x-usher-callback-url": cls.receiver.url}
        cls.lasting = meanwhile(cls.a.chat, "lasting", texts["lasting"])
        cls.tasks = {
            "safe": victim.submit("app", texts["safe"], callback, model="safe"),
            "unsafe": victim.submit("app", texts["unsafe"]),
            "run": victim.submit("app", texts["run"], model="two-steps"),
            "lock": victim.submit("app", texts["lock"], model="locked"),
            "a2a": victim.submit("app", "work on", model="travel"),
            "frozen": cls.frozen.submit("app", texts["frozen"], callback, model="safe"),
        }
        meanwhile(victim.chat, "app", texts["key"], {"idempotency-key": "lost"})
        meanwhile(victim.chat, "orphaned", texts["orphaned"])
        for text in texts.values():
            cls.agent.wait_for(text)
        eventually(lambda: cls.travel.polls, "the A2A agent's task to be followed")
        cls.tasks["waiter"] = cls.b.submit("app", "after the lock", model="locked")
        cls.b.chat("orphaned").expect(429)
        # A dead replica stays listed only if the store knows of a call that it has in flight.
        for text in texts.values():
            cls.wait_until_stored("open_attempts", "id", cls.agent.got(text)[0].id)
        # Another replica can follow the A2A agent's task only if the store has its id.
        cls.wait_until_stored("tasks", "record", cls.travel.task_of["work on"])

        victim.kill()
        cls.frozen.process.send_signal(signal.SIGSTOP)
        cls.early_repeat = meanwhile(cls.b.chat, "app", texts["key"], {"idempotency-key": "lost"})
        becomes(lambda: cls.a.count("dead"), 2)

    @classmethod
    def wait_until_stored(cls, table, column, id):
        query = f"SELECT 1 FROM {table} WHERE {column} LIKE '%{id}%'"
        eventually(lambda: sql(cls.stores["storage"], query), f"{id} to be in {table}")

    def finish(self, name):
        """Lets the agent answer, and checks that the task ends with that answer."""
        self.agent.release(text := self.texts[name])
        task = self.a.task_in("completed", "app", self.tasks[name])
        self.assertEqual(task["text"], f"echo: {text}")

    def test_an_idempotent_call_is_sent_again_by_one_replica(self):
        self.finish("safe")
        self.assertEqual(len(self.agent.got(self.texts["safe"])), 2)
        [callback] = self.receiver.wait_for(self.tasks["safe"])
        self.assertEqual(callback.body["state"], "completed")

    def test_a_call_that_may_have_run_waits_for_a_decision(self):
        task = self.tasks["unsafe"]
        self.a.task_in("needs_decision", "app", task)
        self.assertEqual(len(self.agent.got(self.texts["unsafe"])), 1)
        self.b.request("app", "POST", f"/v1/tasks/{task}/input", {"text": "retry"}).expect(200)
        self.finish("unsafe")

    def test_a_run_goes_on_from_its_last_finished_step(self):
        self.finish("run")
        self.assertEqual(len(self.agent.got("first step")), 1)

    def test_a_task_at_an_a2a_agent_is_followed_and_not_sent_again(self):
        self.travel.finish("work on")
        task = self.b.task_in("completed", "app", self.tasks["a2a"])
        self.assertEqual((task["text"], len(self.travel.calls)), ("echo: work on", 1))

    def test_its_lock_is_released(self):
        self.a.task_in("completed", "app", self.tasks["waiter"])

    def test_a_repeat_of_its_keyed_request_is_a_conflict_and_not_a_second_run(self):
        late = self.a.chat("app", self.texts["key"], {"idempotency-key": "lost"})
        for reply in (self.early_repeat.result(), late):
            self.assertEqual(reply.expect(409)["error"]["code"], "idempotency_conflict")
        self.assertEqual(len(self.agent.got(self.texts["key"])), 1)

    def test_its_slots_expire_but_those_of_a_live_replicas_long_call_do_not(self):
        becomes(lambda: self.b.chat("orphaned").status, 200)
        self.b.chat("lasting").expect(429)
        self.agent.release(self.texts["lasting"])
        self.lasting.result().expect(200)

    def test_a_replica_that_was_only_frozen_serves_again_and_leaves_its_task_to_the_taker(self):
        task, text = self.tasks["frozen"], self.texts["frozen"]
        self.agent.wait_for(text, 2)
        self.finish("frozen")
        self.receiver.wait_for(task)
        ended = self.a.task("app", task)

        self.frozen.process.send_signal(signal.SIGCONT)
        becomes(lambda: self.a.count("live"), 3)
        self.frozen.task_in("completed", "app", self.frozen.submit("app", "awake"))
        self.assertEqual(self.frozen.task("app", task), ended)
        self.assertEqual((len(self.agent.got(text)), len(self.receiver.got(task))), (2, 1))
