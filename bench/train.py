"""The traffic that `packaging/pgo` takes its profile from.

It routes by rules and names. A decision by meaning is mostly matrix products, which a profile
does not speed up, and their counts would make the code that serves a request look cold.
"""

import argparse
import tempfile
from pathlib import Path

import protocols
import servers
from load import chat, send
from servers import Json, Server

GUARDED_KEY = f"{servers.KEY}-guarded"
SENTENCES = [
    'My order "{n}" arrived with a cracked lid.\nWrite to ana@example.com, please. ',
    "I’ve asked twice — the “express” parcel never came. ",
    "Посылка так и не пришла, а деньги списали. ",
    "包裹到现在还没有送到。",
]
PARAMETERS = {"type": "object", "properties": {"order": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "find_order", "parameters": PARAMETERS}}]


def policy_of(agent: Server, folder: Path) -> Json:
    policy = servers.policy(agent)
    others = protocols.agents(agent, folder).items()
    policy["agents"] |= {name: section | {"price": {"per_call": 0.002}} for name, section in others}
    policy["callers"]["guarded"] = {"key": GUARDED_KEY}
    detectors = ["card", "iban", "email", "phone", "secret", "invisible"]
    policy["guards"] = [{"name": "private", "detect": detectors, "callers": ["guarded"]}]
    policy["routing"]["rules"] += [
        {"keywords": ["money back"], "to": "billing"},
        {"regex": r"INV-\d+", "to": "billing"},
    ]
    return policy


def texts(repeats: int) -> list[str]:
    """Each matches one of the rules."""
    endings = ["Refund it.", "I want my money back.", "See INV-2041."]
    return [sentence * repeats + ending for sentence in SENTENCES for ending in endings]


def conversation(text: str, stream: bool = False) -> Json:
    turns = [("system", "Be brief."), ("user", "Hello"), ("assistant", "Hi!"), ("user", text)]
    messages = [{"role": role, "content": content} for role, content in turns]
    return chat(text, messages=messages, tools=TOOLS, user="ana", stream=stream)


def traffic() -> list[tuple[list[Json], float]]:
    """Each kind of request, and for how many seconds it is sent."""
    short, long = texts(8), texts(500)
    crossing = [
        request
        for text in short[::3]
        for request in [
            *protocols.on_every_frontend(text).values(),
            *protocols.to_other_backends(text),
        ]
    ]
    streams = [chat(short[0], stream=True), conversation(short[0], stream=True)]
    return [
        ([*map(chat, short), *map(conversation, short)], 10),
        ([*map(chat, long)], 1),
        (streams, 5),
        (crossing, 10),
        ([chat(text, GUARDED_KEY, stream=text == short[0]) for text in short], 2),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("usher", type=Path, help="an instrumented binary")
    binary = parser.parse_args().usher.resolve()
    with (
        tempfile.TemporaryDirectory(dir=servers.TARGET) as name,
        servers.agent(folder := Path(name)) as agent,
        servers.usher(binary, folder, policy_of(agent, folder)) as usher,
    ):
        for requests, seconds in traffic():
            send(usher, requests, seconds=seconds).only("200")


if __name__ == "__main__":
    main()
