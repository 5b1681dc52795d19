"""A scripted agent that speaks OpenAI's chat completions."""

import json
from hashlib import sha256
from itertools import takewhile
from uuid import uuid4

from .bodies import content_text
from .gate import Gate
from .policy import PRICE
from .server import Peer

USAGE = {"prompt_tokens": 3, "completion_tokens": 7}
ARGUMENTS = ['{"city":', '"Oslo"}']


class OpenAiAgent(Peer):
    """Echoes the last message in two pieces. Given tools, it calls each and echoes their results.

    `wait ...` is held between the pieces until it is released, or its Gate opens.
    `spend N` reports that many tokens of output.
    `recall` is answered with the user's earlier turns.
    `cut` ends its stream after the first piece.
    """

    def __init__(self, stack, tls=None):
        super().__init__(stack, tls)
        self.released, self.is_holding = set(), True
        stack.callback(self.release_all)

    def section(self, **more):
        return {"openai": {"url": f"{self.url}/v1"}, "price": PRICE} | more

    def hold(self):
        """A new text, whose calls are not finished until it is released."""
        return f"wait {uuid4()}"

    def release(self, text):
        self.released.add(text)

    def release_all(self):
        self.is_holding = False

    def reset(self):
        self.calls.clear()
        self.released.clear()
        self.is_holding = True

    def get(self, wire):
        wire.reply({"object": "list", "data": []})

    def post(self, wire, body):
        if wire.path.endswith("/embeddings"):
            return self.embed(wire, body)
        last = body["messages"][-1]
        call = self.note(content_text(last["content"]), wire, body)
        tools = body.get("tools", []) if last["role"] != "tool" else []
        names = [tool["function"]["name"] for tool in tools]
        (self.stream if body.get("stream") else self.complete)(wire, call, names)

    def embed(self, wire, body):
        """Stands in for a model, which cards and tool lists would otherwise make Usher load."""
        vectors = [list(sha256(text.encode()).digest()) for text in body["input"]]
        wire.reply({"data": [{"index": i, "embedding": v} for i, v in enumerate(vectors)]})

    def answer(self, call):
        """The pieces of its text."""
        messages = call.body["messages"]
        if call.text == "recall":
            turns = [content_text(each["content"]) for each in messages if each["role"] == "user"]
            return [json.dumps(turns[:-1])]
        results = takewhile(lambda each: each["role"] == "tool", reversed(messages))
        texts = [content_text(each["content"]) for each in results][::-1]
        return ["echo: ", ", ".join(texts) or call.text]

    def complete(self, wire, call, tools):
        self.wait(wire, call)
        if tools:
            calls = [tool_call(name, "".join(ARGUMENTS)) for name in tools]
            message = {"content": None, "tool_calls": calls}
        else:
            message = {"content": "".join(self.answer(call))}
        choice = {"index": 0, "message": {"role": "assistant"} | message} | ending(tools)
        wire.reply(envelope("chat.completion", choices=[choice], usage=usage(call)))

    def stream(self, wire, call, tools):
        def send(delta, **fields):
            choice = {"index": 0, "delta": delta} | fields
            wire.event(envelope("chat.completion.chunk", choices=[choice]))

        first, *rest = tool_deltas(tools) or [{"content": piece} for piece in self.answer(call)]
        wire.start_stream()
        send({"role": "assistant"})
        send(first)
        if call.text != "cut":
            self.wait(wire, call)
            for delta in rest:
                send(delta)
            send({}, **ending(tools))
            wire.event(envelope("chat.completion.chunk", choices=[], usage=usage(call)))
            wire.event("[DONE]")
        wire.end_stream()

    def wait(self, wire, call):
        if call.text.partition(" ")[0] != "wait":
            return
        if gate := Gate.named_in(call.text):
            gate.mark("reached")
        while self.is_holding and not (gate.is_open() if gate else call.text in self.released):
            if wire.hangs_up_within(0.02):
                call.was_abandoned = True
                if gate:
                    gate.mark("cancelled")
                raise ConnectionAbortedError


def envelope(kind, **fields):
    return {"id": "c", "object": kind, "created": 1, "model": "m"} | fields


def ending(tools):
    return {"finish_reason": "tool_calls" if tools else "stop"}


def usage(call):
    spent = {"completion_tokens": int(call.text[6:])} if call.text.startswith("spend ") else {}
    return USAGE | spent | {"total_tokens": sum((USAGE | spent).values())}


def tool_call(name, arguments=None):
    function = {"name": name} | ({"arguments": arguments} if arguments else {})
    return {"id": f"call_{name}", "type": "function", "function": function}


def tool_deltas(tools):
    pieces = [{"function": {"arguments": piece}} for piece in ARGUMENTS]
    return [
        {"tool_calls": [piece | {"index": index}]}
        for index, name in enumerate(tools)
        for piece in [tool_call(name), *pieces]
    ]
