"""The official A2A 1.x and 0.3 clients: cards, tasks and contexts, with agents of each version."""

import json
from contextlib import contextmanager

from harness.a2a_client import A2aError, answer, answer_data, answer_parts
from harness.policy import key_of
from harness.sdk_case import A2A_AGENTS, A2A_VERSIONS, BOTH, SdkCase, for_each
from harness.waiting import eventually
from harness.world import ROUTED, SKILLS

NOT_FOUND, NOT_CANCELABLE, NO_PUSH = -32001, -32002, -32003
TARGETS = ["chat", "new", "old", "handbook/echo"]


class A2aCase(SdkCase):
    @contextmanager
    def assert_error(self, **expected):
        with self.assertRaises(A2aError) as raised:
            yield
        seen = {field: getattr(raised.exception, field) for field in expected}
        self.assertEqual(seen, expected, raised.exception)

    def start_waiting_task(self, client):
        gate = self.gate()
        [task] = client.send(gate.text, wait=False)
        self.assertIn(task.state, ["submitted", "working"])
        eventually(gate.reached, "the agent")
        return task.task, gate


class Cards(A2aCase):
    def skills(self, *arguments, **options):
        card = self.a2a(*arguments, **options).call("extended_card")
        return {skill["id"]: skill for skill in card["skills"]}

    @for_each(version=A2A_VERSIONS)
    def test_the_extended_card_lists_the_callers_skills(self, version):
        skills = self.skills(version)
        self.assertLessEqual(set(SKILLS), set(skills))
        self.assertEqual(skills["old/hotels"]["description"], "Finds hotels")
        self.assertEqual(set(self.skills(version, key=key_of("traveller"))), {"new/flights"})
        self.expect_charges()

    @for_each(version=A2A_VERSIONS, target=["", "new", "new/flights"])
    def test_a_card_leads_back_to_the_gateway(self, version, target):
        card = self.a2a(version, target).call("extended_card")
        interfaces = card["supportedInterfaces"] if version == "1.0" else [card]
        expected = f"{self.url}/a2a/{target}".rstrip("/")
        self.assertEqual({interface["url"] for interface in interfaces}, {expected})
        self.assertTrue(card["capabilities"]["streaming"])
        self.assertFalse(card["capabilities"].get("pushNotifications"))
        if not target:
            self.assertEqual(card["name"], "Test agents")

    @for_each(version=A2A_VERSIONS)
    def test_only_the_public_card_needs_no_key(self, version):
        with self.assert_error(status=401):
            self.a2a(version, key="").call("extended_card")

    @for_each(version=A2A_VERSIONS)
    def test_a_message_can_name_a_skill_of_the_card(self, version):
        events = self.a2a(version).send(ROUTED["new"], metadata={"usher.target": "old/hotels"})
        self.assertEqual(answer(events), f"echo: {ROUTED['new']}")
        self.expect_charges("old")


class Messages(A2aCase):
    @for_each(version=A2A_VERSIONS, agent=A2A_AGENTS, stream=BOTH)
    def test_the_answer_to_a_question_goes_to_the_task(self, version, agent, stream):
        question = self.a2a(version, agent, stream).send("book")[-1]
        self.assertEqual((question.state, question.status_text), ("input-required", "Which day?"))
        # Sent to the routed endpoint, where this text alone would go to another agent.
        ids = {"taskId": question.task, "contextId": question.context}
        events = self.a2a(version, stream=stream).send(ROUTED["chat"], **ids)
        self.assertEqual(answer(events), f"Booked for {ROUTED['chat']}")
        self.assertEqual((events[-1].task, events[-1].state), (question.task, "completed"))
        self.expect_charges(agent, agent)

    @for_each(version=A2A_VERSIONS, agent=["chat", *A2A_AGENTS])
    def test_a_context_keeps_its_agent_and_its_turns(self, version, agent):
        [first] = self.a2a(version, agent).send("one")
        [second] = self.a2a(version).send("recall", contextId=first.context)
        self.assertEqual(json.loads(answer([second])), ["one"])
        self.assertEqual(second.context, first.context)
        self.assertNotEqual(second.task, first.task)

    @for_each(version=A2A_VERSIONS, agent=A2A_AGENTS, stream=BOTH)
    def test_a_reply_with_no_task(self, version, agent, stream):
        [reply] = self.a2a(version, agent, stream).send("greet")
        self.assertEqual((reply.kind, answer([reply])), ("message", "Hello"))
        self.expect_charges(agent)

    @for_each(version=A2A_VERSIONS, target=[*A2A_AGENTS, "handbook/echo"], stream=BOTH)
    def test_a_failure_is_a_failed_task(self, version, target, stream):
        last = self.a2a(version, target, stream).send("fail")[-1]
        self.assertEqual(last.state, "failed")
        self.assertIn("No seats left", last.status_text)

    @for_each(version=A2A_VERSIONS, agent=A2A_AGENTS)
    def test_files_and_data_cross_both_ways(self, version, agent):
        parts = [{"raw": "AP8=", "mediaType": "image/png", "filename": "a.png"}]
        if version == "0.3":
            file = {"bytes": "AP8=", "mimeType": "image/png", "name": "a.png"}
            parts = [{"kind": "file", "file": file}]
        data = {"stops": ["Oslo", "Rome"], "fare": 9.5}
        events = self.a2a(version, agent).send([*parts, {"data": data}])
        self.assertEqual(answer_parts(events)[:1], parts)
        self.assertEqual(answer_data(events), [data])

    @for_each(version=A2A_VERSIONS)
    def test_data_becomes_a_tools_arguments(self, version):
        events = self.a2a(version, "handbook/area").send({"width": 2.5, "depth": 3})
        self.assertEqual(answer_data(events), [{"square_metres": 7.5}])

    @for_each(version=A2A_VERSIONS, agent=["new-polled", "old-polled"], stream=BOTH)
    def test_an_agent_that_does_not_stream_is_polled(self, version, agent, stream):
        events = self.a2a(version, agent, stream).send("A quote, please")
        self.assertEqual(events[-1].state, "completed")
        self.assertEqual(answer_data(events), [{"price": 12.5, "currency": "EUR"}])
        self.expect_charges(agent)

    @for_each(version=A2A_VERSIONS)
    def test_a_repeated_message_runs_once(self, version):
        client = self.a2a(version, "new")
        [first], [again] = (client.send("one", messageId="m1") for _ in range(2))
        self.assertEqual((again.task, answer([again])), (first.task, "echo: one"))
        self.expect_charges("new")

    @for_each(version=A2A_VERSIONS)
    def test_refusals_keep_their_status(self, version):
        for caller, status in [("wrong", 401), ("broke", 402), ("traveller", 403)]:
            with self.assert_error(status=status):
                self.a2a(version, "old", key=key_of(caller)).send("one")

    @for_each(version=A2A_VERSIONS, stream=BOTH)
    def test_a_refusals_message_reaches_the_user(self, version, stream):
        with self.assertRaisesRegex(A2aError, "budget"):
            self.a2a(version, "old", stream, key=key_of("broke")).send("one")


class Tasks(A2aCase):
    @for_each(version=A2A_VERSIONS, target=TARGETS)
    def test_get_follows_a_task_to_its_end(self, version, target):
        task, gate = self.start_waiting_task(self.a2a(version, target))
        client = self.a2a(version)
        self.assertIn(client.get(task).state, ["submitted", "working"])
        gate.open()
        eventually(lambda: client.get(task).state == "completed", "the task")
        self.assertEqual(answer([client.get(task)]), f"echo: {gate.text}")
        self.expect_charges(target.partition("/")[0])

    @for_each(version=A2A_VERSIONS, target=TARGETS)
    def test_subscribe_gives_the_task_and_then_the_rest(self, version, target):
        task, gate = self.start_waiting_task(self.a2a(version, target))
        updates = self.a2a(version, stream=True).subscribe(task)
        events = [next(updates)]
        self.assertEqual((events[0].kind, events[0].task), ("task", task))
        gate.open()
        events += updates
        self.assertEqual((answer(events), events[-1].state), (f"echo: {gate.text}", "completed"))
        self.expect_charges(target.partition("/")[0])

    @for_each(version=A2A_VERSIONS, target=TARGETS)
    def test_cancel_stops_the_agent(self, version, target):
        task, gate = self.start_waiting_task(self.a2a(version, target))
        client = self.a2a(version)
        self.assertEqual(client.cancel(task).state, "canceled")
        eventually(gate.cancelled, "the agent to be cancelled")
        self.assertEqual(client.get(task).state, "canceled")

    @for_each(version=A2A_VERSIONS, agent=A2A_AGENTS)
    def test_a_task_runs_on_when_its_caller_leaves(self, version, agent):
        gate, client = self.gate(), self.a2a(version, agent, stream=True)
        events = client.start(gate.text)
        task = next(events).task
        events.close()
        eventually(gate.reached, "the agent")
        self.assertIn(client.get(task).state, ["submitted", "working"])
        gate.open()
        eventually(lambda: client.get(task).state == "completed", "the task")
        self.expect_charges(agent)

    @for_each(version=A2A_VERSIONS)
    def test_what_a_finished_task_refuses(self, version):
        client = self.a2a(version, "new")
        [task] = client.send("one")
        with self.assert_error(code=NOT_CANCELABLE):
            client.cancel(task.task)
        with self.assert_error(code=NO_PUSH):
            client.call("set_push", id=task.task, url=f"{self.url}/hook")

    @for_each(version=A2A_VERSIONS)
    def test_another_callers_task_does_not_exist(self, version):
        [task] = self.a2a(version, "new").send("book")
        other = self.a2a(version, "new", key=key_of("traveller"))
        for attempt in [other.get, other.cancel, lambda id: other.send("Monday", taskId=id)]:
            with self.assert_error(code=NOT_FOUND):
                attempt(task.task)

    def test_list_pages_through_the_callers_own_tasks(self):
        self.a2a("1.0", "new", key=key_of("traveller")).send("one")
        made = [self.a2a("0.3", target).send("one")[0] for target in TARGETS]
        [waiting] = self.a2a("1.0", "old").send("book")
        client = self.a2a("1.0")

        def ids(page):
            return [task["id"] for task in page.get("tasks", [])]

        first = client.call("list_tasks", pageSize=3)
        last = client.call("list_tasks", pageSize=3, pageToken=first["nextPageToken"])
        self.assertEqual(ids(first) + ids(last), [task.task for task in [waiting, *made[::-1]]])
        self.assertEqual((first["totalSize"], last.get("nextPageToken", "")), (5, ""))
        self.assertEqual(ids(client.call("list_tasks", contextId=made[1].context)), [made[1].task])
        asking = client.call("list_tasks", status="TASK_STATE_INPUT_REQUIRED")
        self.assertEqual(ids(asking), [waiting.task])
