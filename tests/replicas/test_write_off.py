"""A replica that vanishes with its disk needs no command, and lets no budget be overspent."""

import shutil

from harness.policy import callers, room_for
from harness.replica_case import ReplicaCase
from harness.waiting import becomes, meanwhile

BUDGET = 250


class WriteOff(ReplicaCase):
    def test_its_call_is_charged_and_its_slice_stays_spent(self):
        survivor, victim = self.start_replicas({"callers": callers(app=room_for(BUDGET))}, count=2)
        meanwhile(victim.chat, "app", text := self.agent.hold())
        self.agent.wait_for(text)
        victim.chat("app").expect(200)
        becomes(lambda: survivor.outcomes("app"), ["ok"])
        victim.kill()
        shutil.rmtree(victim.folder / "usher.state")

        becomes(lambda: sorted(survivor.outcomes("app")), ["interrupted", "ok"], seconds=90)
        becomes(lambda: survivor.count("dead"), 0)
        served = self.spend_all(survivor, "app")
        self.assertIn(served, range(BUDGET - 2 - BUDGET // 50, BUDGET - 2))

        [lost] = survivor.read("replicas")["written_off"]
        survivor.admin("DELETE", f"/api/replicas/{lost['id']}").expect(204)
        becomes(lambda: survivor.chat("app").status, 200)
        self.assertEqual(served + 1 + self.spend_all(survivor, "app"), BUDGET - 2)
