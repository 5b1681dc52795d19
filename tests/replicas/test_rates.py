"""Redis counts requests, tokens and calls at once for all replicas, and can be done without."""

import signal

from harness.policy import callers
from harness.replica_case import ReplicaCase, statuses
from harness.waiting import becomes, meanwhile, together

# These refill too slowly to matter.
THIRTY = {"rate": {"requests": "30/day"}}
TEN = {"rate": {"requests": "10/day"}}
TOKENS = {"rate": {"tokens": "1000/day"}}


def served(replica, caller, tries):
    return statuses(replica.chat(caller) for _ in range(tries)).get(200, 0)


class SharedRates(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        limited = callers(
            "free",
            "other",
            spread=THIRTY,
            lopsided=THIRTY,
            wordy=TOKENS,
            capped=TOKENS,
            pair={"rate": {"concurrent": 2}},
            staff={"per_user": TEN},
        )
        cls.start_replicas({"callers": limited, "agents": {"rare": cls.agent.section(**TEN)}})

    def test_a_request_rate_counts_all_replicas(self):
        replies = together(lambda replica: replica.chat("spread"), self.in_turn(60))
        self.assertEqual(statuses(replies), {200: 30, 429: 30})
        self.assertTrue(all(each.headers["retry-after"] for each in replies if each.status == 429))

    def test_one_replica_can_use_the_whole_rate(self):
        a, b, c = self.replicas
        self.assertEqual(served(a, "lopsided", 29), 29)
        last = b.chat("lopsided")
        self.assertEqual((last.status, last.headers["x-ratelimit-remaining-requests"]), (200, "0"))
        c.chat("lopsided").expect(429)

    def test_an_agents_rate_counts_all_callers_on_all_replicas(self):
        pairs = list(zip(self.in_turn(24), ["free", "other"] * 12, strict=True))
        replies = together(lambda pair: pair[0].chat(pair[1], model="rare"), pairs)
        self.assertEqual(statuses(replies), {200: 10, 429: 14})

    def test_each_end_user_has_one_rate(self):
        for user in ("ada", "bob"):
            replies = [replica.chat("staff", user=user) for replica in self.in_turn(12)]
            self.assertEqual(statuses(replies), {200: 10, 429: 2})

    def test_tokens_used_on_one_replica_are_a_debt_on_the_others(self):
        self.replicas[0].chat("wordy", "spend 5000").expect(200)
        # Without the debt there would be room for a hundred calls.
        self.everywhere(lambda replica: replica.chat("wordy", "in debt").status, 429)
        self.assertLess(len(self.agent.got("in debt")), 20)

    def test_an_output_cap_is_taken_up_front_and_given_back(self):
        a, b, _ = self.replicas
        call = meanwhile(a.chat, "capped", text := self.agent.hold(), max_tokens=600)
        self.agent.wait_for(text)
        b.chat("capped", max_tokens=600).expect(429)
        self.agent.release(text)
        call.result().expect(200)
        becomes(lambda: b.chat("capped", max_tokens=600).status, 200)

    def test_calls_at_once_are_counted_over_all_replicas(self):
        text = self.agent.hold()
        calls = [meanwhile(replica.chat, "pair", text) for replica in self.replicas[:2]]
        self.agent.wait_for(text, 2)
        self.assertEqual(statuses(replica.chat("pair") for replica in self.replicas), {429: 3})
        self.agent.release(text)
        self.assertEqual(statuses(call.result() for call in calls), {200: 2})
        self.everywhere(lambda replica: replica.chat("pair").status, 200)


class RedisOutage(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        three = {"rate": {"concurrent": 3}}
        limited = callers(
            spanning=TEN, during=TEN, after=TEN, frozen=TEN, thawed=TEN, trio=three, over=three
        )
        cls.start_replicas({"callers": limited})

    def wait_for_redis(self, state):
        for replica in self.replicas:
            replica.wait_until(store="up", redis=state)
            self.assertEqual(replica.readiness()["status"] == "degraded", state == "down")
            self.assertEqual(replica.metric("usher_redis_up"), state == "up")

    def test_each_replica_allows_its_share_until_redis_is_back(self):
        a, b, _ = self.replicas
        self.redis.stop()
        try:
            self.wait_for_redis("down")
            self.assertEqual([served(each, "during", 6) for each in self.replicas], [4, 4, 4])
            held = meanwhile(a.chat, "trio", text := self.agent.hold())
            self.agent.wait_for(text)
            self.assertEqual([a.chat("trio").status, b.chat("trio").status], [429, 200])
            self.agent.release(text)
            held.result().expect(200)
        finally:
            self.redis.start()
        self.wait_for_redis("up")
        self.assertEqual([served(a, "after", 12), served(b, "after", 2)], [10, 0])

    def test_counts_are_carried_across_an_outage_and_a_restart(self):
        a, b, _ = self.replicas
        self.assertEqual(served(a, "spanning", 6), 6)
        self.redis.stop()
        try:
            self.wait_for_redis("down")
            self.assertEqual(served(a, "spanning", 6), 2)
        finally:
            self.redis.start()
        self.wait_for_redis("up")
        self.assertEqual(served(b, "spanning", 6), 2)

    def test_a_redis_that_hangs_counts_as_down(self):
        a, b, _ = self.replicas
        self.redis.process.send_signal(signal.SIGSTOP)
        try:
            self.assertEqual(served(a, "frozen", 6), 4)
            self.wait_for_redis("down")
        finally:
            self.redis.process.send_signal(signal.SIGCONT)
        self.wait_for_redis("up")
        self.assertEqual([served(a, "thawed", 12), served(b, "thawed", 2)], [10, 0])

    def test_calls_that_span_a_restart_of_redis_leave_the_count_right(self):
        text = self.agent.hold()
        calls = [meanwhile(replica.chat, "over", text) for replica in self.replicas]
        self.agent.wait_for(text, 3)
        self.redis.stop()
        self.wait_for_redis("down")
        self.redis.start()
        self.wait_for_redis("up")
        self.agent.release(text)
        self.assertEqual(statuses(call.result() for call in calls), {200: 3})
        self.everywhere(lambda replica: replica.chat("over").status, 200)

        text = self.agent.hold()
        calls = [meanwhile(replica.chat, "over", text) for replica in self.in_turn(9)]
        becomes(lambda: statuses(call.result() for call in calls if call.done()), {429: 6})
        self.agent.release(text)
        self.assertEqual(statuses(call.result() for call in calls), {200: 3, 429: 6})


class NoRedis(ReplicaCase):
    def test_the_share_follows_the_number_of_live_replicas(self):
        policy = {"callers": callers(before=TEN, after=TEN)}
        a, b, c = self.start_replicas(policy, with_redis=False)
        self.assertEqual([served(each, "before", 6) for each in (a, b, c)], [4, 4, 4])
        self.assertNotEqual(a.readiness()["status"], "degraded")
        c.stop()
        becomes(lambda: a.count("live"), 2)
        self.assertEqual(served(a, "after", 7), 5)
