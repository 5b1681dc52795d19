"""The requests that callers and operators make of a gateway."""

import re
from uuid import uuid4

from . import web
from .bodies import CHAT, chat, message, rpc
from .policy import ADMIN_KEY, key_of
from .waiting import becomes

BACKGROUND = {"prefer": "respond-async"}


class Api:
    """The part of Gateway that speaks plain HTTP to its `url` and its `admin_url`."""

    def request(self, caller, method, path, body=None, headers=None):
        return web.request(self.url, method, path, caller and key_of(caller), body, headers)

    def post(self, key, path, body, headers=None):
        return web.request(self.url, "POST", path, key, body, headers)

    def chat(self, caller, text="hello", headers=None, key=None, **fields):
        return self.post(key or key_of(caller), CHAT, chat(text, **fields), headers)

    def models(self, caller):
        """The names that a caller may use, and none if it is unknown."""
        listed = self.request(caller, "GET", "/v1/models").json
        return {model["id"] for model in listed.get("data", [])}

    def submit(self, caller, text, headers=None, **fields):
        """Starts a background task, and returns its id."""
        return self.chat(caller, text, BACKGROUND | (headers or {}), **fields).expect(202)["id"]

    def task(self, caller, id):
        return self.request(caller, "GET", f"/v1/tasks/{id}").expect(200)

    def task_in(self, state, caller, id):
        """The task, once it is in that state."""
        becomes(lambda: self.task(caller, id)["state"], state)
        return self.task(caller, id)

    def a2a(self, caller, method, **params):
        return self.request(caller, "POST", "/a2a/travel", rpc(method, params))

    def send(self, key, agent, text, configuration=None, **fields):
        """The task that an A2A message leads to."""
        params = message(text, **fields) | {"configuration": configuration or {}}
        return self.post(key, f"/a2a/{agent}", rpc("SendMessage", params)).result["task"]

    def a2a_send(self, caller, text, configuration=None, **fields):
        """Sends `travel` a message that is no repeat of another."""
        fields = {"messageId": str(uuid4())} | fields
        return self.send(key_of(caller), "travel", text, configuration, **fields)

    def settled(self, id, state):
        """A task as an operator sees it, once it is in that state."""
        becomes(lambda: self.read(f"tasks/{id}")["state"], state)
        return self.read(f"tasks/{id}")

    def admin(self, method, path, body=None):
        return web.request(self.admin_url, method, path, ADMIN_KEY, body)

    def read(self, path):
        return self.admin("GET", f"/api/{path}").expect(200)

    def spent(self, name):
        """What the budget of this caller or team has spent, as this replica reports it."""
        [budget] = [each for each in self.read("budgets")["budgets"] if each["name"] == name]
        return float(budget["spent"])

    def metric(self, series):
        found = re.search(rf"^{re.escape(series)} (\S+)$", self.admin("GET", "/metrics").text, re.M)
        return found and float(found[1])

    def count(self, state):
        """How many replicas this one knows to be in that state."""
        return self.metric(f'usher_replicas{{state="{state}"}}') or 0

    def readiness(self):
        reply = web.request(self.url, "GET", "/readyz")
        return reply.expect(503 if reply.json["status"] == "unavailable" else 200)

    def wait_until(self, **stores):
        """Waits until /readyz says this of the stores, such as `redis="down"`."""
        becomes(lambda: {name: self.readiness().get(name) for name in stores}, stores)
