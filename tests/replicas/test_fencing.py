"""A replica that is released while it still runs spends nothing more of the leases that it had."""

import signal
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from harness.policy import callers, room_for
from harness.replica_case import ReplicaCase, statuses
from harness.waiting import becomes, eventually, meanwhile

# A fiftieth of this is enough calls for a slice.
BUDGET = 250


class Relay:
    """A way to the test's PostgreSQL on loopback, which can be cut."""

    def __init__(self, stack, url):
        self.port = urlsplit(url).port
        self.listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.url = url.replace(f":{self.port}/", f":{self.listener.getsockname()[1]}/")
        self.is_cut = threading.Event()
        meanwhile(self.accept)

    def accept(self):
        while near := self.listener.accept()[0]:
            far = socket.create_connection(("127.0.0.1", self.port))
            meanwhile(self.copy, near, far)
            meanwhile(self.copy, far, near)

    def copy(self, source, sink):
        with source, suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (piece := source.recv(65536)) and not self.is_cut.is_set():
                sink.sendall(piece)
            sink.shutdown(socket.SHUT_RDWR)


class Fencing(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        limited = callers(**{name: room_for(BUDGET) for name in ["frozen", "severed", "late"]})
        agents = {
            "metered": cls.agent.section(price={"input_per_million": 0, "output_per_million": 1000})
        }
        [cls.survivor] = cls.start_replicas({"callers": limited, "agents": agents}, count=1)

    def listed(self):
        return {each["id"]: each["state"] for each in self.survivor.read("replicas")["replicas"]}

    def join_and_lease(self, caller, model="echo", **stores):
        """Another replica and its id. It has a slice, one call served, and one in flight."""
        before = set(self.listed())
        replica = self.new_replica(self.survivor.policy, **(self.stores | stores)).start()
        [id] = eventually(lambda: set(self.listed()) - before, "a new replica to be listed")
        self.held = self.agent.hold()
        meanwhile(replica.chat, caller, self.held, model=model)
        self.agent.wait_for(self.held)
        # The journal is stored in order, so once this call shows, the held one is known too.
        replica.chat(caller, caller).expect(200)
        becomes(lambda: self.survivor.outcomes(caller), ["ok"])
        return replica, id

    def release_and_spend_the_rest(self, id, caller):
        becomes(lambda: self.listed()[id], "dead")
        self.survivor.run("replicas", "release", id)
        becomes(lambda: self.survivor.spent(caller), 2)
        self.assertEqual(self.spend_all(self.survivor, caller), BUDGET - 2)

    def check_that_each_call_is_charged_once(self, replica, caller):
        self.agent.release(self.held)
        becomes(lambda: replica.chat(caller, caller).status, 402)
        self.assertEqual(len(self.agent.got(caller) + self.agent.got(self.held)), BUDGET)
        replica.stop()
        self.assertEqual(len(self.survivor.ledger(caller)), BUDGET)
        self.assertEqual(self.survivor.spent(caller), BUDGET)

    def test_one_that_was_frozen_admits_none_of_the_calls_that_it_wakes_to(self):
        replica, id = self.join_and_lease("frozen")
        replica.process.send_signal(signal.SIGSTOP)
        self.release_and_spend_the_rest(id, "frozen")
        calls = [meanwhile(replica.chat, "frozen", "frozen") for _ in range(10)]
        self.survivor.chat("frozen").expect(402)
        replica.process.send_signal(signal.SIGCONT)
        self.assertLessEqual(set(statuses(call.result() for call in calls)), {402, 503})
        self.check_that_each_call_is_charged_once(replica, "frozen")

    def test_a_call_that_was_charged_an_estimate_is_corrected_when_its_replica_wakes(self):
        replica, id = self.join_and_lease("late", model="metered")
        replica.process.send_signal(signal.SIGSTOP)
        becomes(lambda: self.listed()[id], "dead")
        self.survivor.run("replicas", "release", id)
        replica.process.send_signal(signal.SIGCONT)
        self.agent.release(self.held)
        # A dollar for the other call, and seven tokens of output.
        becomes(lambda: self.survivor.spent("late"), 1.007)
        replica.stop()
        self.assertEqual(sorted(self.survivor.outcomes("late")), ["interrupted", "ok"])

    def test_one_that_is_cut_off_stops_using_its_slice(self):
        relay = Relay(self.shared, self.stores["storage"])
        replica, id = self.join_and_lease("severed", storage=relay.url)
        relay.is_cut.set()
        self.release_and_spend_the_rest(id, "severed")
        replica.chat("severed", "severed").expect(503)
        becomes(lambda: replica.readiness()["status"], "unavailable")
        relay.is_cut.clear()
        self.check_that_each_call_is_charged_once(replica, "severed")
