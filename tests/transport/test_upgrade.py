"""SIGUSR2 hands the listeners to a new binary, on SQLite."""

import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from harness.bodies import CHAT, answer, chat
from harness.connections import Http1, Http2
from harness.httpx_client import client_for
from harness.load import Load
from harness.policy import ADMIN, ADMIN_KEY, callers, room_for
from harness.tls import TLS
from harness.transport_case import TransportCase
from harness.waiting import PATIENCE, eventually


class Upgrade(TransportCase):
    def gateway(self, **sections):
        return self.new_gateway(self.stack, **sections).install()

    def senders(self, gateway):
        """Kept-alive connections of both versions, and a client that connects for each request."""

        def over(connection, stream):
            self.enterContext(closing(connection))
            return lambda text: connection.call(CHAT, chat(text, stream=stream))

        def afresh(text):
            with closing(Http1(gateway.url)) as connection:
                return connection.call(CHAT, chat(text))

        kept = [over(kind(gateway.url), each) for kind in [Http1, Http2] for each in [False, True]]
        return [*kept, afresh]

    def hold(self, gateway, kind, text):
        """Starts a stream that the agent holds. Returns a function that reads it and leaves."""
        connection = self.enterContext(closing(kind(gateway.url)))
        threads = ThreadPoolExecutor(1)
        reply = threads.submit(connection.call, CHAT, chat(text, stream=True))
        threads.shutdown(wait=False)
        eventually(lambda: self.agent.got(text), "the stream")

        def finish():
            with closing(connection):
                self.assertEqual(answer(reply.result()[1]), f"echo: {text}")

        return finish

    def assert_ledger_is_what_was_served(self, gateway):
        gateway.stop()
        rows = [(row["root"], row["outcome"], row["cost_usd"]) for row in gateway.ledger()]
        served = [(call.id, "ok", "1") for call in self.agent.calls]
        self.assertEqual(sorted(rows), sorted(served))

    def test_two_upgrades_under_load_lose_nothing(self):
        limited = callers(app=room_for(100_000))
        gateway = self.gateway(tls=TLS, admin=ADMIN | {"tls": TLS}, callers=limited).start()
        admin = self.enterContext(closing(Http1(gateway.admin_url, ADMIN_KEY)))
        watching = Load([lambda _: admin.call("/api/session")])
        old, streams = [], []
        with Load(self.senders(gateway)) as load, watching:
            load.wait_for(50)
            for turn in range(2):
                streams += [
                    self.hold(gateway, kind, f"wait {turn} {kind.__name__}")
                    for kind in [Http1, Http2]
                ]
                old.append(gateway.install().upgrade())
                self.assertTrue(
                    os.path.samefile(f"/proc/{gateway.process.pid}/exe", gateway.binary)
                )
                load.wait_for(100)
            self.assertEqual([process.has_exited() for process in old], [False, False])
            self.agent.release_all()
            for finish in streams:
                finish()
            for process in old:
                gateway.wait_for(process.has_exited, "an old process to exit")
            load.wait_for(50)

        self.assertEqual(load.other_than(200) + watching.other_than(200), [], gateway.tail())
        for result in load.results:
            self.assertEqual(answer(result.body), f"echo: {result.text}")
        self.assertEqual(len(self.agent.calls), len(load.results) + len(streams))
        self.assert_ledger_is_what_was_served(gateway)
        gateway.run("audit", "verify")
        self.assertEqual(gateway.complaints(), [])
        slowest = max(result.seconds for result in load.results)
        print(f"{len(load.results)} requests, the slowest {slowest:.2f} s", file=sys.stderr)

    def test_a_budget_holds_across_the_handover(self):
        limited = callers(app=room_for(20))
        gateway = self.gateway(callers=limited).start()
        idle = [self.enterContext(closing(Http1(gateway.url))) for _ in range(8)]
        for connection in idle:
            self.assertEqual(connection.call(CHAT, chat("before"))[0], 200)
        streams = [self.hold(gateway, Http1, f"wait {number}") for number in range(3)]
        old = gateway.upgrade()

        # Of 20 calls, 8 are spent and 3 held. Both processes now compete for the other 9.
        with Load(self.senders(gateway)) as load, ThreadPoolExecutor(len(idle)) as threads:
            last = threads.map(lambda connection: connection.call(CHAT, chat("late"))[0], idle)
            eventually(lambda: len(self.agent.calls) >= 20, "the other 9 calls")
            self.agent.release_all()
            self.assertLessEqual(set(last), {200, 402})
            load.wait_for(50)
            for finish in streams:
                finish()
            for connection in idle:
                connection.close()
            gateway.wait_for(old.has_exited, "the old process to exit")
            gateway.wait_for(lambda: load.results[-1].status == 402, "the budget's end")
        self.assertEqual(load.other_than(200, 402, 429), [])
        self.assertEqual(len(self.agent.calls), 20)
        self.assert_ledger_is_what_was_served(gateway)

    def test_a_budget_that_is_all_held_stays_so(self):
        limited = callers(app=room_for(3))
        gateway = self.gateway(callers=limited).start()
        streams = [self.hold(gateway, Http1, f"wait {number}") for number in range(3)]
        with Load(self.senders(gateway)) as load:
            old = gateway.upgrade()
            # The load waits in the old process, and this call in the new one, for half of its time.
            with closing(client_for(gateway)) as client:
                hasty = client.post(
                    CHAT, json=chat("hasty"), headers={"x-usher-timeout-ms": "4000"}
                )
            self.assertEqual((hasty.status_code, load.results), (429, []))
            self.agent.release_all()
            for finish in streams:
                finish()
            gateway.wait_for(old.has_exited, "the old process to exit")
            gateway.wait_for(lambda: load.results[-1].status == 402, "the budget's end")
        self.assertEqual(load.other_than(402, 429), [])
        self.assert_ledger_is_what_was_served(gateway)

    def test_tasks_and_keyed_requests_run_once(self):
        # One call at a time, so that the second task is still queued at the handover.
        agents = {"echo": self.agent.section(), "narrow": self.agent.section(max_concurrent=1)}
        gateway = self.gateway(agents=agents).start()

        def post(text, model, headers):
            with closing(client_for(gateway)) as client:
                return client.post(CHAT, json=chat(text, model), headers=headers)

        texts, background = ["wait first", "wait second"], {"prefer": "respond-async"}
        tasks = [post(text, "narrow", background).headers["location"] for text in texts]
        with ThreadPoolExecutor() as threads:
            keyed = post, "wait keyed", "echo", {"idempotency-key": "once"}
            first = threads.submit(*keyed)
            eventually(lambda: len(self.agent.calls) == 2, "the calls")
            old = gateway.upgrade()
            repeat = threads.submit(*keyed)
            with Load([lambda _: (post("hello", "echo", {}).status_code, "")]) as load:
                load.wait_for(10)
            self.agent.release_all()
        self.assert_echo(first.result(), "wait keyed")
        self.assert_echo(repeat.result(), "wait keyed")
        gateway.wait_for(old.has_exited, "the old process to exit")

        client = client_for(gateway)
        for task, text in zip(tasks, texts, strict=True):
            gateway.wait_for(lambda t=task: client.get(t).json()["state"] == "completed", text)
            self.assertEqual(client.get(task).json()["text"], f"echo: {text}")
        self.assertEqual([len(self.agent.got(text)) for text in [*texts, "wait keyed"]], [1] * 3)

    def test_a_failed_upgrade_leaves_the_old_process_serving(self):
        gateway = self.gateway().start()
        faults = {
            "exits": lambda: gateway.install(b"#!/bin/sh\nexit 1\n"),
            "exits as if all were well": lambda: gateway.install(b"#!/bin/sh\nexit 0\n"),
            "is not executable": lambda: gateway.binary.chmod(0o644),
            "is missing": lambda: gateway.binary.unlink(),
            "refuses the policy": lambda: gateway.install().edit(version=2),
        }

        def failures():
            serious = [entry for entry in gateway.entries() if entry["level"] in ("WARN", "ERROR")]
            return [entry for entry in serious if "upgrade" in entry["message"]]

        with Load(self.senders(gateway)) as load:
            for seen, (fault, cause) in enumerate(faults.items()):
                cause()
                gateway.process.send_signal(signal.SIGUSR2)
                gateway.wait_for(lambda seen=seen: failures()[seen:], f"word of one that {fault}")
                load.wait_for(10)
            gateway.edit(version=1)
            gateway.wait_for(gateway.upgrade().has_exited, "the old process to exit")
            load.wait_for(10)
        self.assertEqual(load.other_than(200), [], gateway.tail())
        self.assert_ledger_is_what_was_served(gateway)

    def test_systemd_is_told_of_each_process(self):
        gateway = self.gateway()
        systemd = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        systemd.bind(str(gateway.folder / "notify"))
        systemd.settimeout(PATIENCE)

        def expect_ready():
            lines = []
            while not {"READY=1", f"MAINPID={gateway.process.pid}"} <= set(lines):
                lines += systemd.recv(4096).decode().splitlines()
            return lines

        gateway.start(NOTIFY_SOCKET=systemd.getsockname())
        expect_ready()
        old = gateway.upgrade()
        old.wait()
        # systemd stops the service if its main process exits, so all must have been said by now.
        systemd.setblocking(False)
        self.assertNotIn("STOPPING=1", expect_ready())
        self.assertRaises(BlockingIOError, systemd.recv, 4096)

    def test_the_store_still_takes_only_one_gateway(self):
        gateway = self.gateway().start()
        gateway.upgrade().wait()
        second = gateway.command("serve")
        self.assertEqual(second.returncode, 1)
        self.assertIn("already serving", second.stderr)
