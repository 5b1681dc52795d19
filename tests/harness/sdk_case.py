"""The base of the tests that call the shared gateway with the official SDKs."""

from contextlib import contextmanager
from itertools import product

from . import mcp_client
from .a2a_client import A2aClient
from .bodies import user
from .case import Case, new_stack
from .gate import Gate
from .policy import key_of
from .processes import temporary_folder
from .world import world

A2A_VERSIONS = ["1.0", "0.3"]
A2A_AGENTS = ["new", "old"]
BOTH = [False, True]


def for_each(**choices):
    """Runs a test once for every combination of the choices, each time as a new caller."""

    def decorate(test):
        def run(self):
            for values in product(*choices.values()):
                case = dict(zip(choices, values, strict=True))
                with self.subTest(**case), self.new_caller(case):
                    test(self, **case)

        return run

    return decorate


class SdkCase(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.world = world()
        cls.url = cls.world.gateway.url
        cls.charges = {}

    def setUp(self):
        super().setUp()
        self.enterContext(self.new_caller())

    @contextmanager
    def new_caller(self, case=""):
        self.label = f"{self.id()} {case}"
        self.caller = next(self.world.unused_callers)
        self.key = key_of(self.caller)
        outer = self.stack
        with new_stack() as self.stack:
            try:
                yield
            finally:
                self.stack = outer

    def gate(self):
        return Gate(temporary_folder(self.stack))

    def openai(self, key=None):
        return self.world.openai.with_options(base_url=f"{self.url}/v1", api_key=key or self.key)

    def chat(self, model, content, stream=False, **options):
        """Returns the answer's text and the reply's headers."""
        messages = user(content) if isinstance(content, str) else content
        raw = self.openai().chat.completions.with_raw_response.create(
            model=model, messages=messages, stream=stream, **options
        )
        if stream:
            choices = [chunk.choices[0] for chunk in raw.parse()]
            text = "".join(choice.delta.content or "" for choice in choices)
        else:
            choices = raw.parse().choices
            text = choices[0].message.content
        self.assertEqual(choices[-1].finish_reason, "stop")
        return text, raw.headers

    def a2a(self, version, target="", stream=False, key=None):
        relay = self.world.urls["a2a_client_1" if version == "1.0" else "a2a_client_0_3"]
        url = f"{self.url}/a2a/{target}" if target else self.url
        return A2aClient(relay, url, self.key if key is None else key, stream)

    def mcp(self, revision, agent="", key=None, **options):
        url = f"{self.url}/mcp/{agent}".rstrip("/")
        return self.stack.enter_context(
            mcp_client.connect(url, key or self.key, revision, **options)
        )

    def expect_charges(self, *agents, outcome="ok"):
        """This caller must have just these ledger rows when the class's tests end."""
        self.charges[self.caller] = (self.label, [(agent, outcome, "0.01") for agent in agents])

    @classmethod
    def tearDownClass(cls):
        """Reads the ledger once for all the tests, since that takes longer than most of them."""
        found = {caller: [] for caller in cls.charges}
        for call in cls.world.settled_calls() if found else []:
            if call["caller"] in found:
                found[call["caller"]].append((call["agent"], call["outcome"], call["cost_usd"]))
        wrong = [
            f"{label} was charged {found[caller]}, not {expected}"
            for caller, (label, expected) in cls.charges.items()
            if found[caller] != expected
        ]
        if wrong:
            raise AssertionError("\n".join(wrong))
