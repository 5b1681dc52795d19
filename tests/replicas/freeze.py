"""Has a release write the stores that later ones must open. See tests/fixtures/README.md."""

import base64
import hmac
import json
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager

from harness.api import BACKGROUND
from harness.bodies import CHAT, chat, message, rpc
from harness.frozen import FIXTURES, Rooms, Travel, endpoint_ids
from harness.openai_agent import OpenAiAgent
from harness.policy import APP_KEY, key_of
from harness.processes import reserve_port
from harness.replica_case import make_replica
from harness.stores import Postgres, dump, new_database, postgres_program, sql
from harness.waiting import becomes, eventually

TOKEN_SECRET = b"a-secret-for-tokens-of-32-bytes-or-more"
CENTURY_MS = 36500 * 24 * 3600 * 1000
# An erased note is one that expires as it is written.
POSTPONE_COLUMNS = f"""
    UPDATE notes SET expires_ms = expires_ms + {CENTURY_MS} WHERE expires_ms > at_ms;
    UPDATE tasks SET due_ms = due_ms + {CENTURY_MS};
    UPDATE callbacks SET expires_ms = expires_ms + {CENTURY_MS};
"""


def postponed(text):
    """The text, with each deadline and expiry in its JSON a century later."""
    time = r'((?:deadline|expires)_ms\\*":)(\d+)'
    return re.sub(time, lambda found: f"{found[1]}{int(found[2]) + CENTURY_MS}", text)


def token(user):
    def encode(part):
        return base64.urlsafe_b64encode(part).rstrip(b"=")

    claims = {"iss": "https://issuer.test", "aud": "usher", "sub": user, "exp": 7_000_000_000}
    signed = b".".join(encode(json.dumps(part).encode()) for part in [{"alg": "HS256"}, claims])
    return (signed + b"." + encode(hmac.digest(TOKEN_SECRET, signed, "sha256"))).decode()


class Silent(OpenAiAgent):
    """Never answers."""

    def post(self, wire, body):
        self.note(body["messages"][-1]["content"], wire, body)
        wire.rfile.read()
        wire.close_connection = True


class Scene:
    """A gateway that is given some of everything, and the manifest of what that was."""

    def __init__(self, stack, release, **own):
        self.echo, self.slow, self.travel = OpenAiAgent(stack), Silent(stack), Travel(stack)
        self.gateway = make_replica(
            stack, (release / "policy.yaml").read_text(), audit_key=None, **own
        )
        self.gateway.environment |= {
            "ECHO_URL": f"{self.echo.url}/v1",
            "SLOW_URL": f"{self.slow.url}/v1",
            "DOWN_URL": f"http://127.0.0.1:{reserve_port(stack)}/v1",
            "TRAVEL_URL": f"{self.travel.url}/v1",
            "ROOMS_URL": f"{Rooms(stack).url}/v1",
        }
        self.keys = {"alice": token("alice"), "bob": token("bob")}
        self.tasks, self.repeats = {}, []

    def fill(self):
        self.gateway.start()
        self.leave_in_doubt()
        self.administer()
        self.spend()
        self.converse()
        self.end_tasks()
        self.ask_people()
        self.leave_running()

    def submit(self, agent, text, key=APP_KEY, headers=None):
        reply = self.gateway.post(key, CHAT, chat(text, agent), BACKGROUND | (headers or {}))
        self.tasks[text] = reply.expect(202)["id"]
        return self.tasks[text]

    def wait_for_calls(self, id, *states):
        def of_first_step():
            return [call["state"] for call in self.gateway.read(f"tasks/{id}")["steps"][0]["calls"]]

        becomes(of_first_step, list(states))

    def keyed(self, key, path, body, idempotency_key=None):
        headers = {"idempotency-key": idempotency_key} if idempotency_key else {}
        reply = self.gateway.post(key, path, body, headers)
        assert reply.status == 200, reply.text
        request = {"key": key, "path": path, "headers": headers, "body": json.dumps(body)}
        self.repeats.append(request | {"reply": reply.text})

    def leave_in_doubt(self):
        alone = self.submit("slow", "in doubt")
        among_others = self.submit("with-slow", "fan-out in doubt")
        self.slow.wait_for("in doubt")
        self.slow.wait_for("fan-out in doubt")
        self.wait_for_calls(among_others, "completed", "working")
        self.gateway.kill()
        self.gateway.start()
        for id in (alone, among_others):
            self.gateway.settled(id, "needs_decision")

    def administer(self):
        gateway = self.gateway
        self.keys["active"] = gateway.run_json("keys", "create", "app")["key"]
        self.keys["revoked"] = gateway.run_json("keys", "create", "app")["key"]
        gateway.run("keys", "revoke", self.keys["revoked"])
        # A section is encrypted, so no test could put its own port in one. A workflow needs none.
        relay = {"workflow": {"steps": {"pass": {"agent": "echo", "input": "{{input}}"}}}}
        guest = {"openai": {"url": "http://127.0.0.1:0/v1", "key": "guest"}, "price": "free"}
        gateway.admin("PUT", "/api/agents/relay", relay).expect(201)
        gateway.admin("PUT", "/api/agents/guest", guest).expect(201)
        policy = gateway.read("policy")
        latecomer = f"callers:\n  latecomer: {{key: {key_of('latecomer')}}}\n"
        text = policy["text"].replace("callers:\n", latecomer)
        edit = {"text": text, "base": policy["version"], "note": "Add a caller"}
        gateway.admin("PUT", "/api/policy", edit).expect(200)

    def spend(self):
        for key in [key_of("thrifty")] * 3 + [self.keys["bob"]] * 10:
            self.gateway.post(key, CHAT, chat("hello")).expect(200)
        dear = self.gateway.chat("app")
        self.gateway.run("usage", "correct", dear.id, "--cost", "0.25", "--reason", "a discount")
        for key in (APP_KEY, self.keys["alice"]):
            booking = {"name": "rooms__book", "arguments": {"room": "the attic"}}
            self.keyed(key, CHAT, chat("keyed"), "chat")
            self.keyed(key, "/a2a/echo", rpc("SendMessage", message("by its id")))
            self.keyed(key, "/mcp", rpc("tools/call", booking), "tool")
        self.keyed(APP_KEY, CHAT, chat("keyed stream", stream=True), "stream")

    def converse(self):
        for name, key in {"app": APP_KEY, "alice": self.keys["alice"]}.items():
            self.gateway.send(key, "echo", f"I am {name}", contextId="talk")
        named = {"x-usher-conversation-id": "trip"}
        self.gateway.post(APP_KEY, CHAT, chat("book a train", "travel"), named).expect(200)
        self.tasks["book a ferry"] = self.gateway.send(APP_KEY, "travel", "book a ferry")["id"]

    def end_tasks(self):
        self.gateway.settled(self.submit("echo", "completed"), "completed")
        hurried = {"x-usher-timeout-ms": "2000"}
        self.gateway.settled(self.submit("down", "failed", headers=hurried), "failed")

    def ask_people(self):
        callback = {"x-usher-callback-url": "http://127.0.0.1:0/done"}
        named = {"x-usher-conversation-id": "contract"}
        for id in [
            self.submit("travel", "book a flight"),
            self.submit("booking", "book a hotel"),
            self.submit("impatient", "step failed"),
            self.submit("signed", "approval", headers=callback),
            self.submit("signed", "approval by alice", self.keys["alice"]),
            self.submit("signed", "approval in a conversation", headers=named),
        ]:
            self.gateway.settled(id, "input_required")

    def leave_running(self):
        self.submit("down", "queued")
        later = self.gateway.send(APP_KEY, "down", "queued over A2A", {"returnImmediately": True})
        self.tasks["queued over A2A"] = later["id"]
        self.gateway.chat("app", model="limited").expect(200)
        self.wait_for_calls(self.submit("with-limited", "fan-out queued"), "completed", "queued")
        self.wait_for_calls(self.submit("with-slow", "fan-out in flight"), "completed", "working")
        self.submit("slow", "in flight")
        self.submit("harmless", "idempotent in flight")
        self.submit("locked", "holding a lock")
        for text in ("fan-out in flight", "in flight", "idempotent in flight", "holding a lock"):
            self.slow.wait_for(text)
        waiter = self.submit("locked", "waiting for a lock")
        becomes(lambda: self.gateway.read(f"tasks/{waiter}")["steps"][0]["state"], "waiting")
        self.submit("travel", "work at an agent")
        eventually(lambda: self.travel.polls, "the agent's task to be polled")
        # This gives the gateway time to store all that came before.
        self.gateway.run("usage")

    def crash(self, with_notes):
        """Leaves calls in the journal. The store must be taking no writes."""
        for _ in range(3):
            self.gateway.chat("app", "journalled").expect(200)
        if with_notes:
            self.keyed(APP_KEY, CHAT, chat("keyed in the journal"), "journalled")
        self.gateway.kill()

    def save_state(self, name, folder):
        unneeded = shutil.ignore_patterns("vectors")
        shutil.copytree(self.gateway.folder / name, folder / name, ignore=unneeded)
        segments = list((folder / name).glob("journal*/*.jsonl"))
        assert any(segment.stat().st_size for segment in segments), "the journal is empty"
        for segment in segments:
            segment.write_text(postponed(segment.read_text()))

    def save_manifest(self, folder):
        """This folds the journal, so the store must have been saved."""
        gateway = self.gateway
        rows = gateway.run_json("usage", "--by", "caller,agent")["rows"]
        columns = ["caller", "agent", "attempts", "input_tokens", "output_tokens", "cost_usd"]
        manifest = {
            "keys": self.keys,
            "endpoints": endpoint_ids(gateway.environment),
            "tasks": self.tasks,
            "repeats": self.repeats,
            "usage": [{column: row[column] for column in columns} for row in rows],
            "audit_head": gateway.run_json("audit", "verify")["head"],
        }
        (folder / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")


def freeze_sqlite(stack, release, folder):
    scene = Scene(stack, release)
    scene.fill()
    with closing(sqlite3.connect(scene.gateway.folder / "usher.db")) as store:
        store.execute("BEGIN IMMEDIATE")
        scene.crash(with_notes=True)
    # The last connection to close has folded the write-ahead log into the file.
    with closing(sqlite3.connect(shutil.copy(scene.gateway.folder / "usher.db", folder))) as copy:
        copy.create_function("postponed", 1, postponed)
        copy.executescript(f"""{POSTPONE_COLUMNS}
            UPDATE notes SET value = postponed(value);
            UPDATE tasks SET record = postponed(record);
            VACUUM""")
    scene.save_state("usher.db.state", folder)
    scene.save_manifest(folder)


@contextmanager
def ledger_locked(url):
    command = [postgres_program("psql"), "-XqAt", url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as session:
        session.stdin.write(b"SELECT pg_advisory_lock(1433626738, 1);\n")
        session.stdin.flush()
        session.stdout.readline()
        yield


def freeze_postgres(stack, release, folder):
    url = new_database(Postgres(stack).url)
    scene = Scene(stack, release, storage=url)
    scene.fill()
    with ledger_locked(url):
        # Among replicas, a reply waits until its notes are stored.
        scene.crash(with_notes=False)
    sql(url, f"{POSTPONE_COLUMNS} UPDATE replicas SET host = 'localhost'")
    (folder / "dump.sql").write_text(postponed(dump(url)).strip() + "\n")
    scene.save_state("usher.state", folder)
    scene.save_manifest(folder)


def main(name):
    release = FIXTURES / name
    for kind, freeze in {"sqlite": freeze_sqlite, "postgres": freeze_postgres}.items():
        (folder := release / kind).mkdir()
        with ExitStack() as stack:
            freeze(stack, release, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
