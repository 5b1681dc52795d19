import unittest
from contextlib import ExitStack

from .agent import Agent
from .gateway import answer


class Case(unittest.TestCase):
    """`shared` closes when the class's tests end, and `stack` when each one does."""

    @classmethod
    def setUpClass(cls):
        cls.shared = cls.enterClassContext(ExitStack())
        cls.agent = Agent(cls.shared)

    def setUp(self):
        self.stack = self.enterContext(ExitStack())
        self.agent.calls.clear()
        self.agent.release.clear()
        self.addCleanup(self.agent.release.set)

    def assert_echo(self, reply, text):
        self.assertEqual(reply.status_code, 200, reply.text)
        self.assertEqual(answer(reply.text), f"echo: {text}")

    def assert_error(self, reply, status, code):
        self.assertEqual(reply.status_code, status, reply.text)
        self.assertEqual(reply.json()["error"]["code"], code)
