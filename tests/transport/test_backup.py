"""`usher backup` on SQLite, and a gateway restored from its copy."""

import json
import re
import shutil
import signal
import sqlite3
from contextlib import closing

from support.case import Case
from support.connections import Http1
from support.gateway import ADMIN, CHAT, KEY, Gateway, chat
from support.load import Load


def budget(calls):
    return {"app": {"key": KEY, "budget": {"usd": calls / 100, "per": "lifetime"}}}


class Backup(Case):
    def test_a_copy_taken_under_load_restores(self):
        gateway = Gateway(self.stack, self.agent, admin=ADMIN, callers=budget(100_000)).start()
        key = re.search(r"usk_\w+", gateway.output("keys", "create", "app"))[0]
        gateway.client(admin=True).put(
            "/api/agents/new", json=self.agent.section
        ).raise_for_status()

        def sender():
            connection = self.enterContext(closing(Http1(gateway.url)))
            return lambda text: connection.call(CHAT, chat(text))

        with Load([sender() for _ in range(4)]) as load:
            load.wait_for(100)
            before = {row["root"] for row in gateway.wait_for(gateway.ledger, "the ledger")}
            gateway.output("backup", "backup.db")
            load.wait_for(20)
        self.assertEqual(load.other_than(200), [])
        copy = gateway.folder / "backup.db"
        self.assertEqual(list(gateway.folder.glob("backup.db*")), [copy])
        self.assertEqual(copy.stat().st_mode & 0o007, 0, "anyone can read the copy")

        restored = Gateway(self.stack, self.agent, callers=budget(100_000))
        (restored.folder / "usher.db.state").mkdir()
        shutil.copy(gateway.folder / "usher.db.state/audit.key", restored.folder / "usher.db.state")
        restored.output("restore", str(copy))
        with closing(sqlite3.connect(restored.folder / "usher.db")) as database:
            self.assertEqual(database.execute("PRAGMA integrity_check").fetchall(), [("ok",)])
        restored.output("audit", "verify")
        roots = [row["root"] for row in restored.ledger()]
        self.assertEqual(len(roots), len(set(roots)))
        self.assertLessEqual(before, set(roots))
        self.assertLessEqual(set(roots), {call.request_id for call in self.agent.calls})
        report = json.loads(restored.output("usage", "--json"))
        self.assertEqual(report["total"]["attempts"], len(roots))

        # The key, the registration and the spend are all there.
        restored.edit(callers=budget(len(roots) + 1))
        client = restored.start().client(key=key)
        self.assert_echo(client.post(CHAT, json=chat("hello", "new")), "hello")
        self.assert_error(client.post(CHAT, json=chat("hello")), 402, "budget_exceeded")

    def test_a_copy_after_a_crash_has_every_delivered_call(self):
        gateway = Gateway(self.stack, self.agent).start()
        client = gateway.client()
        for _ in range(5):
            self.assert_echo(client.post(CHAT, json=chat("hello")), "hello")
        gateway.process.signal(signal.SIGKILL)
        gateway.process.wait()
        gateway.output("backup", "backup.db")
        gateway.edit(storage="backup.db")
        self.assertEqual(len(gateway.ledger()), 5)

    def test_no_file_is_overwritten(self):
        gateway = Gateway(self.stack, self.agent, {"kept": b"kept", "empty": b""})
        gateway.output("keys", "create", "app")
        for name in ["kept", "empty", "usher.db"]:
            with self.subTest(name):
                before = (gateway.folder / name).read_bytes()
                result = gateway.run("backup", name)
                self.assertEqual(result.returncode, 1)
                self.assertIn(name, result.stderr)
                self.assertEqual((gateway.folder / name).read_bytes(), before)

    def test_a_missing_store_is_an_error_and_not_an_empty_copy(self):
        gateway = Gateway(self.stack, self.agent)
        self.assertEqual(gateway.run("backup", "backup.db").returncode, 1)
        self.assertEqual(list(gateway.folder.glob("*.db")), [])
