"""What a dead replica had leased counts as spent, until its journal is replayed or written off."""

import shutil

from harness.policy import callers, room_for
from harness.replica_case import ReplicaCase
from harness.waiting import becomes, eventually, meanwhile

BUDGET = 250


class Leases(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        limited = {name: room_for(BUDGET) for name in ["replayed", "released", "deleted", "polite"]}
        [cls.survivor] = cls.start_replicas({"callers": callers(**limited)}, count=1)

    def kill_a_replica_of(self, caller):
        """It dies with a slice of the caller's budget. Returns it and its id."""
        victim, id = self.join()
        meanwhile(victim.chat, caller, text := self.agent.hold())
        self.agent.wait_for(text)
        # The journal is stored in order, so once this call shows, the held one is known too.
        victim.chat(caller).expect(200)
        becomes(lambda: self.survivor.outcomes(caller), ["ok"])
        victim.kill()
        becomes(lambda: self.listed()[id]["state"], "dead")
        return victim, id

    @classmethod
    def listed(cls):
        return {each["id"]: each for each in cls.survivor.read("replicas")["replicas"]}

    @classmethod
    def join(cls):
        """Another replica with the same policy, and its id."""
        before = set(cls.listed())
        replica = cls.new_replica(cls.survivor.policy, **cls.stores).start()
        [id] = eventually(lambda: set(cls.listed()) - before, "a new replica to be listed")
        return replica, id

    def check_that_the_slice_is_lost_until(self, caller, recover):
        first = self.spend_all(self.survivor, caller)
        self.assertLess(first, BUDGET - 2)
        self.assertGreaterEqual(first, BUDGET - 2 - BUDGET // 50)

        recover()
        becomes(lambda: self.survivor.chat(caller).status, 200)
        rest = 1 + self.spend_all(self.survivor, caller)
        # The dead replica had served one call, and had one in flight.
        self.assertEqual(first + rest, BUDGET - 2)
        outcomes = ["interrupted"] + ["ok"] * (BUDGET - 1)
        becomes(lambda: sorted(self.survivor.outcomes(caller)), outcomes)

    def test_a_start_on_the_same_folder_ends_the_leases(self):
        victim, _ = self.kill_a_replica_of("replayed")
        self.check_that_the_slice_is_lost_until("replayed", victim.start)

    def test_the_command_releases_a_replica_whose_disk_is_gone(self):
        victim, id = self.kill_a_replica_of("released")
        shutil.rmtree(victim.folder / "usher.state")
        self.assertRegex(self.survivor.run("replicas"), rf"{id}.*dead")
        self.assertIn(id, [each["id"] for each in self.survivor.run_json("replicas")["replicas"]])
        self.check_that_the_slice_is_lost_until(
            "released", lambda: self.survivor.run("replicas", "release", id)
        )
        self.assertNotIn(id, self.listed())

    def test_a_journal_that_turns_up_after_a_release_is_not_charged_twice(self):
        victim, id = self.kill_a_replica_of("deleted")
        released = self.survivor.admin("DELETE", f"/api/replicas/{id}")
        self.assertIn(released.status, (200, 204), released.text)
        becomes(lambda: sorted(self.survivor.outcomes("deleted")), ["interrupted", "ok"])
        victim.start().chat("deleted").expect(200)
        becomes(lambda: sorted(self.survivor.outcomes("deleted")), ["interrupted", "ok", "ok"])
        becomes(lambda: self.survivor.spent("deleted"), 3)

    def test_a_live_replica_cannot_be_released_and_one_that_stops_needs_no_release(self):
        replica, id = self.join()
        replica.chat("polite").expect(200)
        self.assertRegex(self.survivor.fail("replicas", "release", id), "live|running")
        self.survivor.admin("DELETE", f"/api/replicas/{id}").expect(409)
        replica.stop()
        self.assertEqual(self.spend_all(self.survivor, "polite"), BUDGET - 1)

    def test_an_unknown_replica_cannot_be_released(self):
        self.survivor.fail("replicas", "release", "no-such-replica")
        self.survivor.admin("DELETE", "/api/replicas/no-such-replica").expect(404)
