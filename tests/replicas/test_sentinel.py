"""Replicas find Redis through Sentinel, and follow a failover."""

from harness.gateway import Gateway
from harness.policy import callers
from harness.processes import reserve_port
from harness.replica_case import ReplicaCase, statuses
from harness.stores import PASSWORD, Redis, Sentinel, new_database
from harness.waiting import becomes, together

TEN = {"rate": {"requests": "10/day"}}
SENTINEL_PASSWORD = "the-password-of-the-sentinel"


def served(replica, caller, tries):
    return statuses(replica.chat(caller) for _ in range(tries)).get(200, 0)


class ThroughSentinel(ReplicaCase):
    def test_a_rate_holds_across_a_failover(self):
        master = Redis(self.shared, password=PASSWORD)
        Redis(self.shared, password=PASSWORD, master=master)
        sentinel = Sentinel(self.shared, master, SENTINEL_PASSWORD)
        hosts = f"127.0.0.1:{reserve_port(self.shared)},127.0.0.1:{sentinel.port}"
        url = f"redis+sentinel://:{PASSWORD}@{hosts}/rates/2?sentinel_password={SENTINEL_PASSWORD}"
        stores = {"storage": new_database(), "redis": url}
        policy = {"callers": callers(across=TEN, after=TEN)}
        a, b = replicas = [self.new_replica(policy, **stores) for _ in range(2)]
        together(Gateway.start, replicas)
        for replica in replicas:
            replica.wait_until(redis="up")
        self.assertEqual(served(a, "across", 7), 7)

        master.stop()
        for replica in replicas:
            becomes(lambda replica=replica: "Redis is answering again" in replica.log, True)
        self.assertEqual(
            [served(b, "across", 5), served(b, "after", 12), served(a, "after", 2)], [3, 10, 0]
        )
        self.assertNotRegex(a.log + b.log, f"{PASSWORD}|{SENTINEL_PASSWORD}")
