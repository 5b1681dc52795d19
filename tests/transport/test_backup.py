"""`usher backup` on SQLite, and a gateway restored from its copy."""

import json
import re
import shutil
import sqlite3
from contextlib import closing

from harness.bodies import CHAT, chat
from harness.connections import Http1
from harness.httpx_client import client_for
from harness.load import Load
from harness.policy import ADMIN, callers, room_for
from harness.transport_case import TransportCase


def budget(calls):
    return callers(app=room_for(calls))


class Backup(TransportCase):
    def test_a_copy_taken_under_load_restores(self):
        gateway = self.new_gateway(self.stack, admin=ADMIN, callers=budget(100_000)).start()
        key = re.search(r"usk_\w+", gateway.run("keys", "create", "app"))[0]
        client_for(gateway, admin=True).put(
            "/api/agents/new", json=self.agent.section()
        ).raise_for_status()

        def sender():
            connection = self.enterContext(closing(Http1(gateway.url)))
            return lambda text: connection.call(CHAT, chat(text))

        with Load([sender() for _ in range(4)]) as load:
            load.wait_for(100)
            before = {row["root"] for row in gateway.wait_for(gateway.ledger, "the ledger")}
            gateway.run("backup", "backup.db")
            load.wait_for(20)
        self.assertEqual(load.other_than(200), [])
        copy = gateway.folder / "backup.db"
        self.assertEqual(list(gateway.folder.glob("backup.db*")), [copy])
        self.assertEqual(copy.stat().st_mode & 0o007, 0, "anyone can read the copy")

        restored = self.new_gateway(self.stack, callers=budget(100_000))
        (restored.folder / "usher.db.state").mkdir()
        shutil.copy(gateway.folder / "usher.db.state/audit.key", restored.folder / "usher.db.state")
        restored.run("restore", str(copy))
        with closing(sqlite3.connect(restored.folder / "usher.db")) as database:
            self.assertEqual(database.execute("PRAGMA integrity_check").fetchall(), [("ok",)])
        restored.run("audit", "verify")
        roots = [row["root"] for row in restored.ledger()]
        self.assertEqual(len(roots), len(set(roots)))
        self.assertLessEqual(before, set(roots))
        self.assertLessEqual(set(roots), {call.id for call in self.agent.calls})
        report = json.loads(restored.run("usage", "--json"))
        self.assertEqual(report["total"]["attempts"], len(roots))

        # The key, the registration and the spend are all there.
        restored.edit(callers=budget(len(roots) + 1))
        client = client_for(restored.start(), key=key)
        self.assert_echo(client.post(CHAT, json=chat("hello", "new")), "hello")
        self.assert_error(client.post(CHAT, json=chat("hello")), 402, "budget_exceeded")

    def test_a_copy_after_a_crash_has_every_delivered_call(self):
        gateway = self.new_gateway(self.stack).start()
        client = client_for(gateway)
        for _ in range(5):
            self.assert_echo(client.post(CHAT, json=chat("hello")), "hello")
        gateway.kill()
        gateway.run("backup", "backup.db")
        gateway.edit(storage="backup.db")
        self.assertEqual(len(gateway.ledger()), 5)

    def test_no_file_is_overwritten(self):
        gateway = self.new_gateway(self.stack, {"kept": b"kept", "empty": b""})
        gateway.run("keys", "create", "app")
        for name in ["kept", "empty", "usher.db"]:
            with self.subTest(name):
                before = (gateway.folder / name).read_bytes()
                result = gateway.command("backup", name)
                self.assertEqual(result.returncode, 1)
                self.assertIn(name, result.stderr)
                self.assertEqual((gateway.folder / name).read_bytes(), before)

    def test_a_missing_store_is_an_error_and_not_an_empty_copy(self):
        gateway = self.new_gateway(self.stack)
        self.assertEqual(gateway.command("backup", "backup.db").returncode, 1)
        self.assertEqual(list(gateway.folder.glob("*.db")), [])
