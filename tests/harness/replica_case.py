"""The base of the tests of replicas, which last as long as their class."""

import time
from collections import Counter
from itertools import cycle, islice

from .case import Case
from .gateway import Gateway
from .policy import ADMIN, AUDIT_KEY
from .processes import reserve_port
from .stores import Redis, new_database
from .waiting import PATIENCE, becomes, together


def make_replica(stack, policy, audit_key=AUDIT_KEY, **own):
    """A gateway that keeps its ports over a restart. With a `storage`, it gets `audit_key` as its
    `audit.key_file`, unless that is None."""
    listen, admin = (f"127.0.0.1:{reserve_port(stack)}" for _ in range(2))
    own, files = {"listen": listen, "admin": ADMIN | {"listen": admin}} | own, {}
    if audit_key and "storage" in own:
        own["audit"], files["audit.key"] = {"key_file": "audit.key"}, audit_key.encode()
    return Gateway(stack, policy, files, **own)


class ReplicaCase(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.everyone = []

    @classmethod
    def new_replica(cls, policy, **own):
        """One that has not started. The agent `echo` is added to its policy."""
        cls.everyone.append(replica := make_replica(cls.shared, cls.with_echo(policy), **own))
        return replica

    @classmethod
    def with_echo(cls, policy):
        return policy | {"agents": {"echo": cls.agent.section()} | policy.get("agents", {})}

    @classmethod
    def start_replicas(cls, policy, count=3, postgres=None, with_redis=True):
        """Starts them together on an empty database, and waits until they know of each other."""
        cls.stores = {"storage": new_database(postgres and postgres.url)}
        if with_redis:
            cls.redis = Redis(cls.shared)
            cls.stores["redis"] = cls.redis.url
        cls.replicas = [cls.new_replica(policy, **cls.stores) for _ in range(count)]
        together(Gateway.start, cls.replicas)
        for replica in cls.replicas:
            becomes(lambda replica=replica: replica.count("live"), count)
            if with_redis:
                replica.wait_until(redis="up")
        return cls.replicas

    def run(self, result=None):
        """Shows what the replicas complained of during a test that fails."""
        before = [len(replica.complaints()) for replica in self.everyone]
        failures = len(result.failures + result.errors)
        super().run(result)
        if len(result.failures + result.errors) > failures:
            for number, replica in enumerate(self.everyone):
                for line in replica.complaints()[sum(before[number : number + 1]) :][-10:]:
                    print(f"{self.id()}: replica {number}: {line}")
        return result

    def in_turn(self, count):
        """The replicas that a round-robin balancer would pick for so many requests."""
        return list(islice(cycle(self.replicas), count))

    def everywhere(self, read, expected):
        """Waits until `read(replica)` gives this for each replica."""
        becomes(lambda: [read(each) for each in self.replicas], [expected] * len(self.replicas))

    def spend_all(self, replica, caller):
        """Calls until the budget is spent, and returns how many calls were served."""
        served, deadline = 0, time.monotonic() + PATIENCE
        while (reply := replica.chat(caller, caller)).status != 402:
            self.assertIn(reply.status, (200, 429), reply.text)
            self.assertLess(time.monotonic(), deadline, f"{served} calls, and then {reply.text}")
            if reply.status == 200:
                served, deadline = served + 1, time.monotonic() + PATIENCE
            else:
                time.sleep(0.05)
        return served


def statuses(replies):
    return dict(Counter(reply.status for reply in replies))
