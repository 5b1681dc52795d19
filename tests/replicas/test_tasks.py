"""Any replica serves any background task or workflow run."""

from harness import web
from harness.policy import callers, key_of
from harness.receiver import Receiver
from harness.replica_case import ReplicaCase
from harness.waiting import becomes, eventually, together


class Tasks(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.receiver = Receiver(cls.shared)
        step = {"agent": "echo", "input": "{{input.text}}"}
        approved = {"ask": {"approval": "Go on?"}, "act": step | {"needs": ["ask"]}}
        policy = {
            "callers": callers("app", "stranger", "lister"),
            "tasks": cls.receiver.section(),
            "agents": {
                "approved": {"workflow": {"steps": approved}},
                "locked": {"workflow": {"steps": {"only": step | {"lock": "the repository"}}}},
            },
        }
        cls.start_replicas(policy)

    def start_task(self, **fields):
        """A task of the first replica, whose call the agent holds."""
        task = self.replicas[0].submit("app", text := self.agent.hold(), **fields)
        self.agent.wait_for(text)
        return task, text

    def test_a_task_is_polled_anywhere_from_the_moment_it_is_accepted(self):
        a, b, c = self.replicas
        task = a.submit("app", text := self.agent.hold())
        self.assertIn(b.task("app", task)["state"], ("queued", "working"))
        b.request("stranger", "GET", f"/v1/tasks/{task}").expect(404)
        self.agent.release(text)
        self.assertEqual(c.task_in("completed", "app", task)["text"], f"echo: {text}")
        self.assertEqual(len(self.agent.got(text)), 1)

    def test_tasks_of_all_replicas_are_in_one_list(self):
        tasks = [replica.submit("lister", "hello") for replica in self.replicas]
        listed = self.replicas[0].request("lister", "GET", "/v1/tasks").expect(200)
        self.assertCountEqual([task["id"] for task in listed["tasks"]], tasks)

    def test_a_stream_on_another_replica_follows_a_task_to_its_result(self):
        task, text = self.start_task()
        path = f"/v1/tasks/{task}/events"
        with web.opened(self.replicas[1].url, "GET", path, key_of("app")) as stream:
            events = web.events(stream)
            self.assertEqual(next(events)["state"], "working")
            self.agent.release(text)
            *_, last = events
        self.assertEqual((last["state"], last["text"]), ("completed", f"echo: {text}"))

    def test_a_cancellation_on_another_replica_reaches_the_agent(self):
        task, text = self.start_task()
        self.replicas[1].request("app", "POST", f"/v1/tasks/{task}/cancel").expect(200)
        eventually(lambda: self.agent.got(text)[0].was_abandoned, "the agent's call to end")
        self.everywhere(lambda replica: replica.task("app", task)["state"], "canceled")

    def test_each_callback_is_sent_once(self):
        def submit(replica):
            return replica.submit("app", "call back", {"x-usher-callback-url": self.receiver.url})

        tasks = together(submit, self.in_turn(30))
        for task in tasks:
            self.receiver.wait_for(task)
        # By the time that each replica has sent a later one, any repeat would have come.
        for replica in self.replicas:
            self.receiver.wait_for(submit(replica))
        self.assertEqual([len(self.receiver.got(task)) for task in tasks], [1] * 30)
        self.assertEqual(len(self.agent.got("call back")), 33)

    def test_of_answers_sent_to_all_replicas_at_once_one_is_taken(self):
        task = self.replicas[0].submit("app", "approved work", model="approved")
        self.replicas[1].task_in("input_required", "app", task)
        path, answer = f"/v1/tasks/{task}/input", {"text": "approve"}
        replies = together(lambda each: each.request("app", "POST", path, answer), self.replicas)
        self.assertCountEqual([reply.status for reply in replies], [200, 409, 409])
        self.replicas[2].task_in("completed", "app", task)
        self.assertEqual(len(self.agent.got("approved work")), 1)

    def test_one_step_at_a_time_holds_a_lock(self):
        waiting = {self.agent.hold(): replica for replica in self.in_turn(6)}
        tasks = {text: each.submit("app", text, model="locked") for text, each in waiting.items()}

        def at_the_agent():
            return [text for text in waiting if self.agent.got(text)]

        while waiting:
            eventually(at_the_agent, "a step to get the lock")
            # Time for a step that ignored the lock to arrive too.
            for replica in self.replicas:
                replica.task_in("completed", "app", replica.submit("app", "hello"))
            [text] = at_the_agent()
            self.agent.release(text)
            waiting.pop(text).task_in("completed", "app", tasks[text])

    def test_a_run_that_is_cancelled_elsewhere_gives_up_its_lock(self):
        _, b, c = self.replicas
        holder, _ = self.start_task(model="locked")
        waiter = b.submit("app", "next in line", model="locked")
        c.request("app", "DELETE", f"/v1/tasks/{holder}").expect(200)
        becomes(lambda: c.task("app", waiter)["text"], "echo: next in line")
