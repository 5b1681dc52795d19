"""One gateway and one set of agents, started when first needed and shared by every test."""

import sys
import time
from functools import cache
from pathlib import Path

import openai

from .bodies import user
from .gateway import Gateway
from .openai_agent import OpenAiAgent
from .policy import callers, key_of
from .processes import WHOLE_RUN, start_peer, temporary_folder
from .waiting import PATIENCE, eventually

INSTALLED = Path(sys.prefix)
NPM = INSTALLED / "npm/node_modules/@modelcontextprotocol"
PER_CALL = {"per_call": 0.01}
# A text for each echoing agent that routing should take to it. The A2A agents' are in their cards.
ROUTED = {
    "chat": "I was charged twice",
    "new": "Book me a flight to Paris",
    "old": "I need a hotel room for tonight",
    "handbook": "Where is the holiday policy?",
}
SKILLS = [
    "chat/refund",
    "new/flights",
    "old/hotels",
    "new-polled/freight",
    "old-polled/insurance",
    "handbook/echo",
    "everything/echo",
    "files/read_text_file",
    "time/convert_time",
]
# Each case takes a caller of its own, which tells its tasks and ledger rows from others'.
NUMBERED = [f"caller-{number}" for number in range(500)]
CALLERS = callers(
    *NUMBERED,
    "marker",
    traveller={"agents": ["new"]},
    reader={"tools": ["files/read_*", "time/*"]},
    searcher={"tool_search": True},
    broke={"budget": {"usd": 0, "per": "day"}},
)


def agents(urls, files):
    echo = {"text_argument": "text", "triggers": [ROUTED["handbook"]]}
    everything = [
        "echo",
        "get-sum",
        "get-structured-content",
        "get-tiny-image",
        "trigger-elicitation-request",
        "trigger-long-running-operation",
        "trigger-sampling-request",
    ]
    return {
        "chat": {
            "openai": {"url": f"{urls['openai_agent']}/v1"},
            "skills": {"refund": {"triggers": [ROUTED["chat"]]}},
        },
        "new": {"a2a": {"url": f"{urls['a2a_agent_1']}/flights"}},
        "old": {"a2a": {"url": f"{urls['a2a_agent_0_3']}/hotels"}},
        "new-polled": {"a2a": {"url": f"{urls['a2a_agent_1']}/freight"}},
        "old-polled": {"a2a": {"url": f"{urls['a2a_agent_0_3']}/insurance"}},
        "handbook": {
            "mcp": {"url": f"{urls['mcp_server']}/mcp", "check_arguments": True},
            "skills": {"echo": echo},
        },
        "everything": {
            "mcp": {
                "command": ["node", f"{NPM}/server-everything/dist/index.js", "stdio"],
                # Its other tools include one that fetches URLs.
                "tools": everything,
            }
        },
        "files": {"mcp": {"command": ["node", f"{NPM}/server-filesystem/dist/index.js", files]}},
        "time": {"mcp": {"command": [f"{INSTALLED}/bin/mcp-server-time"]}},
    }


class World:
    def __init__(self, stack):
        starting = {}
        for python, peers in [
            (sys.executable, ["mcp_server", "a2a_agent_1", "a2a_client_1"]),
            (INSTALLED / "a2a-0.3/bin/python", ["a2a_agent_0_3", "a2a_client_0_3"]),
        ]:
            for peer in peers:
                command = [python, "-m", f"harness.peers.{peer}"]
                starting[peer] = start_peer(stack, command)
        self.urls = {peer: url() for peer, url in starting.items()}
        self.urls["openai_agent"] = OpenAiAgent(stack).url
        self.files = temporary_folder(stack).resolve()
        self.unused_callers = iter(NUMBERED)
        policy = {
            "card": {"name": "Test agents", "description": "Travel and more"},
            "callers": CALLERS,
            "agents": {
                name: agent | {"price": PER_CALL}
                for name, agent in agents(self.urls, str(self.files)).items()
            },
        }
        self.gateway = Gateway(stack, policy).start()
        self.gateway.wait_for_skills(SKILLS, "marker")
        self.openai = stack.enter_context(
            openai.OpenAI(
                base_url=f"{self.gateway.url}/v1", api_key="-", max_retries=0, timeout=PATIENCE
            )
        )

    def settled_calls(self):
        """The ledger is written in order, so once a last call shows, every earlier row does."""
        completions = self.openai.with_options(api_key=key_of("marker")).chat.completions
        last = completions.with_raw_response.create(
            model="chat", messages=user("marker")
        ).request_id

        def settled():
            # Rows are stored in batches, and each look starts a process.
            time.sleep(0.2)
            calls = self.gateway.ledger()
            return any(call["root"] == last for call in calls) and calls

        return eventually(settled, "the ledger")


@cache
def _start():
    try:
        return World(WHOLE_RUN)
    except Exception as error:
        # Kept, so that each later test fails at once instead of starting everything again.
        return error


def world():
    if isinstance(started := _start(), Exception):
        raise started
    return started
