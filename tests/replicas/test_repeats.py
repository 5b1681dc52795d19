"""A request with an Idempotency-Key runs once, whichever replicas its repeats reach."""

from uuid import uuid4

from harness.policy import callers, room_for
from harness.replica_case import ReplicaCase
from harness.waiting import start_together, together


class Repeats(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        agents = {"closed": cls.agent.section(**room_for(0))}
        cls.start_replicas({"callers": callers("app", "other"), "agents": agents})

    def setUp(self):
        super().setUp()
        self.text = str(uuid4())
        self.keyed = {"idempotency-key": str(uuid4())}

    def test_repeats_that_come_together_wait_for_the_one_run(self):
        text = self.agent.hold()
        calls = start_together(lambda each: each.chat("app", text, self.keyed), self.in_turn(30))
        self.agent.wait_for(text)
        self.agent.release(text)
        replies = [call.result() for call in calls]
        self.assertEqual({reply.content for reply in replies}, {f"echo: {text}"})
        self.assertEqual(sum(reply.headers["x-usher-repeat"] == "true" for reply in replies), 29)
        self.assertEqual(len(self.agent.got(text)), 1)

    def test_a_repeat_that_follows_at_once_gets_the_first_result(self):
        replies = [replica.chat("app", self.text, self.keyed) for replica in self.replicas]
        self.assertEqual({reply.content for reply in replies}, {f"echo: {self.text}"})
        self.assertEqual(len(self.agent.got(self.text)), 1)

    def test_repeats_of_a_background_request_get_one_task(self):
        tasks = together(lambda each: each.submit("app", self.text, self.keyed), self.in_turn(9))
        [task] = set(tasks)
        self.replicas[0].task_in("completed", "app", task)
        self.assertEqual(len(self.agent.got(self.text)), 1)

    def test_another_body_is_a_conflict_unless_it_is_another_callers(self):
        a, b, c = self.replicas
        a.chat("app", self.text, self.keyed).expect(200)
        b.chat("app", "something else", self.keyed).expect(409)
        self.assertEqual(c.chat("other", "mine", self.keyed).content, "echo: mine")

    def test_the_key_of_a_refused_request_is_free_on_every_replica(self):
        a, b, _ = self.replicas
        a.chat("app", self.text, self.keyed, model="closed").expect(402)
        self.assertEqual(b.chat("app", self.text, self.keyed).content, f"echo: {self.text}")
