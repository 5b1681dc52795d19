"""A scripted A2A agent."""

from uuid import uuid4

from .policy import PRICE
from .server import Peer


class A2aAgent(Peer):
    """An A2A 1.0 agent that must be polled. It echoes, but asks back on `book`, and works on a text
    that starts with `work` until it is told to finish."""

    def __init__(self, stack, tls=None):
        super().__init__(stack, tls)
        self.tasks, self.task_of, self.polls = {}, {}, []

    def section(self):
        return {"a2a": {"url": self.url}, "price": PRICE}

    def get(self, wire):
        interface = {"url": self.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        card = {"name": "Travel", "version": "1.0.0", "capabilities": {"streaming": False}}
        skill = {"id": "flights", "name": "Flights", "examples": ["Book me a flight"]}
        wire.reply(card | {"supportedInterfaces": [interface], "skills": [skill]})

    def post(self, wire, body):
        params = body["params"]
        if body["method"] == "SendMessage":
            result = {"task": self.take(params["message"], wire)}
        elif body["method"] == "CancelTask":
            result = self.update(params["id"], "CANCELED")
        else:
            self.polls.append(params["id"])
            result = self.tasks[params["id"]]
        wire.reply({"jsonrpc": "2.0", "id": body["id"], "result": result})

    def take(self, message, wire):
        text = "".join(part["text"] for part in message["parts"])
        id = self.task_of[text] = message.get("taskId") or str(uuid4())
        self.tasks.setdefault(id, {"id": id, "contextId": message.get("contextId") or str(uuid4())})
        if text.startswith("book"):
            question = {"messageId": "q", "role": "ROLE_AGENT", "parts": [{"text": "Which day?"}]}
            self.update(id, "INPUT_REQUIRED", message=question)
        elif text.startswith("work"):
            self.update(id, "WORKING")
        else:
            self.finish(text)
        self.note(text, wire, message)
        return self.tasks[id]

    def update(self, id, state, **status):
        self.tasks[id]["status"] = {"state": f"TASK_STATE_{state}"} | status
        return self.tasks[id]

    def task(self, text):
        return self.tasks[self.task_of[text]]

    def finish(self, text):
        self.task(text)["artifacts"] = [{"artifactId": "a", "parts": [{"text": f"echo: {text}"}]}]
        self.update(self.task_of[text], "COMPLETED")
