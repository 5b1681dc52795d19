"""Where a gateway posts the tasks that have ended."""

from .server import Peer


class Receiver(Peer):
    """Takes callbacks, and files each under its task's id."""

    def section(self):
        return {"callbacks": {"hosts": [self.host], "secret": "a-secret-for-callbacks-of-32-bytes"}}

    def post(self, wire, body):
        # A2A 1.0 wraps the task.
        self.note(body.get("task", body)["id"], wire, body)
        wire.reply()
