"""The base of the tests of transport, whose replies come from httpx."""

from .bodies import answer
from .case import Case
from .gateway import Gateway
from .policy import callers
from .tls import FILES


class TransportCase(Case):
    @classmethod
    def new_gateway(cls, stack, files=None, **sections):
        """One that has not started. By default it has the caller `app` and the agent `echo`."""
        policy = {"callers": callers("app"), "agents": {"echo": cls.agent.section()}} | sections
        return Gateway(stack, policy, FILES | (files or {}))

    def setUp(self):
        super().setUp()
        self.agent.reset()
        self.addCleanup(self.agent.release_all)

    def assert_echo(self, reply, text):
        self.assertEqual(reply.status_code, 200, reply.text)
        self.assertEqual(answer(reply.text), f"echo: {text}")

    def assert_error(self, reply, status, code):
        self.assertEqual(reply.status_code, status, reply.text)
        self.assertEqual(reply.json()["error"]["code"], code)
