"""A conversation or an A2A task goes on at whichever replica its next request reaches."""

from itertools import pairwise

from harness import web
from harness.a2a_agent import A2aAgent
from harness.bodies import rpc
from harness.policy import callers, key_of
from harness.replica_case import ReplicaCase
from harness.waiting import becomes, together

SOON = {"returnImmediately": True}


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def answer(task):
    return "".join(part["text"] for each in task["artifacts"] for part in each["parts"])


class A2a(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.travel = A2aAgent(cls.shared)
        agents = {"travel": cls.travel.section()}
        cls.start_replicas({"callers": callers("app", "stranger"), "agents": agents})

    def say(self, replica, conversation, text):
        return replica.chat("app", text, {"x-usher-conversation-id": conversation}, model="travel")

    def check_cancellation(self, task, text):
        _, b, _ = self.replicas
        self.travel.wait_for(text)
        becomes(lambda: self.travel.task(text)["id"] in self.travel.polls, True)
        self.assertEqual(state(b.a2a("app", "CancelTask", id=task).result), "CANCELED")
        becomes(lambda: state(self.travel.task(text)), "CANCELED")
        self.everywhere(lambda each: state(each.a2a("app", "GetTask", id=task).result), "CANCELED")

    def test_a_conversation_keeps_its_context_from_turn_to_turn(self):
        turns = [f"turn {number}" for number in range(6)]
        for replica, text in zip(self.in_turn(6), turns, strict=True):
            self.assertEqual(self.say(replica, "chatty", text).content, f"echo: {text}")
        self.assertEqual(len({self.travel.task(text)["contextId"] for text in turns}), 1)

    def test_a_conversations_next_turn_answers_the_agents_question(self):
        # Each replica is first and then second, so none may rely on what it remembers.
        for number, (first, second) in enumerate(pairwise(self.in_turn(4))):
            asked = self.say(first, "booking", f"book seat {number}")
            self.assertEqual(asked.headers["x-usher-task-state"], "input-required")
            self.assertEqual(self.say(second, "booking", f"day {number}").status, 200)
            self.assertIs(
                self.travel.task(f"day {number}"), self.travel.task(f"book seat {number}")
            )

    def test_a_context_keeps_its_history_for_an_agent_that_needs_it(self):
        for number, replica in enumerate(self.in_turn(5)):
            message = {"messageId": f"m{number}", "role": "ROLE_USER", "contextId": "history"}
            message["parts"] = [{"text": f"line {number}"}]
            body = rpc("SendMessage", {"message": message})
            task = replica.request("app", "POST", "/a2a/echo", body).result["task"]
            self.assertEqual(state(task), "COMPLETED")
        [last] = self.agent.got("line 4")
        said = [each["content"] for each in last.body["messages"] if each["role"] == "user"]
        self.assertEqual(said, [f"line {number}" for number in range(5)])

    def test_a_finished_task_is_read_at_once_on_another_replica(self):
        a, b, c = self.replicas
        task = a.a2a_send("app", "to Oslo")
        self.assertEqual(answer(b.a2a("app", "GetTask", id=task["id"]).result), "echo: to Oslo")
        listed = c.a2a("app", "ListTasks", contextId=task["contextId"]).result["tasks"]
        self.assertEqual([each["id"] for each in listed], [task["id"]])
        self.assertEqual(c.a2a("stranger", "GetTask", id=task["id"]).json["error"]["code"], -32001)

    def test_a_task_that_asked_for_input_takes_it_on_another_replica(self):
        a, b, _ = self.replicas
        asked = a.a2a_send("app", "book a flight")
        self.assertEqual(state(asked), "INPUT_REQUIRED")
        done = b.a2a_send("app", "Friday", taskId=asked["id"], contextId=asked["contextId"])
        self.assertEqual((done["id"], answer(done)), (asked["id"], "echo: Friday"))
        self.assertIs(self.travel.task("Friday"), self.travel.task("book a flight"))
        self.assertEqual(state(a.a2a("app", "GetTask", id=asked["id"]).result), "COMPLETED")

    def test_a_background_task_is_followed_to_its_end_on_another_replica(self):
        a, b, c = self.replicas
        task = a.a2a_send("app", "work late", SOON)["id"]
        self.travel.wait_for("work late")
        body = rpc("SubscribeToTask", {"id": task})
        with web.opened(b.url, "POST", "/a2a/travel", key_of("app"), body) as stream:
            events = web.events(stream)
            self.assertEqual(next(events)["result"]["task"]["id"], task)
            self.travel.finish("work late")
            rest = [event["result"] for event in events]
        [last] = rest[-1].values()
        self.assertEqual(state(last), "COMPLETED")
        self.assertIn("echo: work late", str(rest))
        self.assertEqual(answer(c.a2a("app", "GetTask", id=task).result), "echo: work late")

    def test_a_background_task_is_cancelled_on_another_replica(self):
        task = self.replicas[0].a2a_send("app", "work in vain", SOON)
        self.check_cancellation(task["id"], "work in vain")

    def test_a_streamed_task_is_read_and_cancelled_on_another_replica(self):
        a, _, c = self.replicas
        message = {"messageId": "streamed", "role": "ROLE_USER", "parts": [{"text": "work aloud"}]}
        body = rpc("SendStreamingMessage", {"message": message})
        with web.opened(a.url, "POST", "/a2a/travel", key_of("app"), body) as stream:
            events = web.events(stream)
            task = next(events)["result"]["task"]["id"]
            read = c.a2a("app", "GetTask", id=task).result
            self.assertIn(state(read), ("SUBMITTED", "WORKING"))
            self.check_cancellation(task, "work aloud")
            *_, last = events
        self.assertEqual([state(each) for each in last["result"].values()], ["CANCELED"])

    def test_a_message_that_is_sent_to_all_replicas_runs_once(self):
        tasks = together(lambda each: each.a2a_send("app", "once", messageId="1"), self.in_turn(6))
        self.assertEqual(len({task["id"] for task in tasks}), 1)
        self.assertEqual(len(self.travel.got("once")), 1)
