"""The base of every test."""

import signal
import unittest
from contextlib import ExitStack

from .openai_agent import OpenAiAgent
from .processes import WHOLE_RUN

signal.signal(signal.SIGTERM, signal.default_int_handler)


def new_stack():
    # unittest cleans nothing up when it is interrupted.
    return WHOLE_RUN.enter_context(ExitStack())


class Case(unittest.TestCase):
    """`shared` closes when the class's tests end, and `stack` when each one does."""

    maxDiff = None

    @classmethod
    def setUpClass(cls):
        cls.shared = cls.enterClassContext(new_stack())
        cls.agent = OpenAiAgent(cls.shared)

    def setUp(self):
        self.stack = self.enterContext(new_stack())
