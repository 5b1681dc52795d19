"""Budgets are as strict over three replicas as in one process, and can be spent to their end."""

from harness.policy import callers, room_for
from harness.replica_case import ReplicaCase, statuses
from harness.waiting import becomes, meanwhile, start_together, together

# A fiftieth of this is enough calls for a slice.
LARGE = 300
# A call waits for other calls' holds for half of its time.
HASTY = {"x-usher-timeout-ms": "2000"}
DEAR = {"input_per_million": 15, "output_per_million": 75}


class Budgets(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        policy = {
            "teams": {"shop": room_for(10), "lab": room_for(40)},
            "agents": {"dear": cls.agent.section(price=DEAR)},
            "callers": callers(
                rush=room_for(10),
                held=room_for(10),
                burst=room_for(5),
                greedy={"team": "lab"},
                modest={"team": "lab"},
                till={"team": "shop"},
                counter={"team": "shop"},
                staff={"per_user": room_for(4)},
                lopsided=room_for(LARGE),
                even=room_for(LARGE),
                corrected=room_for(2),
                watched=room_for(LARGE),
            ),
        }
        # Budgets owe nothing to Redis.
        cls.start_replicas(policy, with_redis=False)

    def test_a_hundred_calls_at_once_against_room_for_ten_serve_exactly_ten(self):
        replies = together(lambda replica: replica.chat("rush", "rush"), self.in_turn(100))
        self.assertEqual(statuses(replies), {200: 10, 402: 90})
        self.assertEqual(len(self.agent.got("rush")), 10)
        becomes(lambda: self.replicas[0].outcomes("rush"), ["ok"] * 10)
        self.everywhere(lambda replica: replica.chat("rush").status, 402)

    def test_calls_in_flight_hold_the_budget_against_every_replica(self):
        text = self.agent.hold()
        calls = start_together(lambda replica: replica.chat("held", text), self.in_turn(100))
        self.agent.wait_for(text, 10)
        self.everywhere(lambda replica: replica.chat("held", headers=HASTY).status, 429)
        self.agent.release(text)
        self.assertEqual(statuses(call.result() for call in calls), {200: 10, 402: 90})
        self.assertEqual(len(self.agent.got(text)), 10)

    def test_uncapped_calls_wait_for_each_other_and_are_all_served(self):
        text = self.agent.hold()
        calls = start_together(
            lambda each: each.chat("burst", text, model="dear"), self.in_turn(50)
        )
        self.agent.wait_for(text, 2)
        self.agent.release(text)
        self.assertEqual(statuses(call.result() for call in calls), {200: 50})

    def test_teammates_are_served_everywhere_while_one_callers_huge_calls_run(self):
        text = self.agent.hold()
        thirty_dollars = {"model": "dear", "n": 128, "max_tokens": 3125}
        calls = [meanwhile(each.chat, "greedy", text, **thirty_dollars) for each in self.replicas]
        self.agent.wait_for(text)
        replies = [replica.chat("modest", model="dear") for replica in self.in_turn(6)]
        self.assertEqual((statuses(replies), len(self.agent.got(text))), ({200: 6}, 1))
        self.agent.release(text)
        self.assertEqual(statuses(call.result() for call in calls), {200: 3})

    def test_callers_share_their_teams_budget(self):
        pairs = list(zip(self.in_turn(40), ["till", "counter"] * 20, strict=True))
        replies = together(lambda pair: pair[0].chat(pair[1]), pairs)
        self.assertEqual(statuses(replies).get(200), 10, statuses(replies))

    def test_each_end_user_has_one_budget_over_all_replicas(self):
        pairs = list(zip(self.in_turn(30), ["ada", "bob"] * 15, strict=True))
        together(lambda pair: pair[0].chat("staff", pair[1], user=pair[1]), pairs)
        self.assertEqual([len(self.agent.got(user)) for user in ("ada", "bob")], [4, 4])

    def test_one_replica_can_spend_what_idle_ones_had_leased(self):
        for replica in self.replicas:
            replica.chat("lopsided").expect(200)
        self.assertEqual(self.spend_all(self.replicas[0], "lopsided"), LARGE - 3)
        self.everywhere(lambda replica: replica.spent("lopsided"), LARGE)

    def test_replicas_spend_a_large_budget_together_to_its_end(self):
        served = together(lambda replica: self.spend_all(replica, "even"), self.in_turn(9))
        self.assertEqual((sum(served), len(self.agent.got("even"))), (LARGE, LARGE))
        becomes(lambda: len(self.replicas[0].ledger("even")), LARGE)

    def test_every_replica_reports_what_all_have_spent_and_not_what_they_leased(self):
        for replica in self.in_turn(5):
            replica.chat("watched").expect(200)
        self.everywhere(lambda replica: replica.spent("watched"), 5)

    def test_a_correction_makes_room_on_every_replica(self):
        a, b, c = self.replicas
        wrong = a.chat("corrected")
        self.assertEqual(self.spend_all(b, "corrected"), 1)
        becomes(lambda: a.outcomes("corrected"), ["ok"] * 2)
        c.chat("corrected").expect(402)
        a.run("usage", "correct", wrong.id, "--cost", "0", "--reason", "billed twice")
        becomes(lambda: c.chat("corrected").status, 200)
        self.assertEqual(self.spend_all(b, "corrected"), 0)
