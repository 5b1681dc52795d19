"""A scripted agent that speaks Anthropic's Messages API, and is as strict as the real service."""

import json
from hashlib import sha256
from urllib.parse import urlsplit

from .bodies import content_text
from .policy import PRICE
from .server import Peer

KEY, MODEL = "the-key-of-the-provider", "some-model"
THOUGHT = "Let me think this through."
INPUT_TOKENS, OUTPUT_TOKENS, CACHED_TOKENS = 11, 7, 2048
PROMPT_FIELDS = {"model", "messages", "system", "tools", "tool_choice", "thinking"}
PROMPT_FIELDS |= {"cache_control", "output_config", "speed"}
ANSWER_FIELDS = {"max_tokens", "stream", "stop_sequences", "temperature", "top_k", "top_p"}
ANSWER_FIELDS |= {"container", "diagnostics", "inference_geo", "metadata", "service_tier"}
BLOCKS = {"text", "image", "document", "tool_use", "tool_result", "thinking", "redacted_thinking"}
PICTURES = {"image/jpeg", "image/png", "image/gif", "image/webp"}


class Refusal(Exception):
    def __init__(self, message, status=400, kind="invalid_request_error"):
        super().__init__(message)
        self.status = status
        self.body = {"type": "error", "error": {"type": kind, "message": message}}


class AnthropicAgent(Peer):
    """Echoes the last message. Given tools, it calls each and echoes their results.

    With `thinking`, it begins its turn with a signed block. A system prompt with `cache_control` is
    written to the cache the first time, and read from it after that.
    """

    def __init__(self, stack):
        super().__init__(stack)
        self.cache = set()

    def section(self, **more):
        return {"anthropic": {"url": self.url, "key": KEY, "model": MODEL}, "price": PRICE} | more

    def get(self, wire):
        self.serve(wire, {"/v1/models": self.list_models})

    def post(self, wire, body):
        self.serve(
            wire, {"/v1/messages": self.create, "/v1/messages/count_tokens": self.count}, body
        )

    def serve(self, wire, routes, *body):
        try:
            if not (route := routes.get(urlsplit(wire.path).path)):
                raise Refusal("Not found", 404, "not_found_error")
            if wire.headers["x-api-key"] != KEY:
                raise Refusal("invalid x-api-key", 401, "authentication_error")
            require(wire.headers["anthropic-version"], "anthropic-version: header is required")
            route(wire, *body)
        except Refusal as refusal:
            wire.reply(refusal.body, refusal.status)

    def list_models(self, wire):
        model = {"type": "model", "id": MODEL, "display_name": "Some model"}
        model["created_at"] = "2025-01-01T00:00:00Z"
        wire.reply({"data": [model], "has_more": False, "first_id": MODEL, "last_id": MODEL})

    def count(self, wire, body):
        check_prompt(body, PROMPT_FIELDS)
        wire.reply({"input_tokens": INPUT_TOKENS})

    def create(self, wire, body):
        check_prompt(body, PROMPT_FIELDS | ANSWER_FIELDS)
        check_limits(body)
        last = body["messages"][-1]
        call = self.note(content_text(last["content"]), wire, body)
        results = [content_text(each.get("content")) for each in blocks(last, "tool_result")]
        content = []
        if thinks(body) and not results:
            content.append({"type": "thinking", "thinking": THOUGHT, "signature": sign(THOUGHT)})
        if body.get("tools") and not results:
            content += [tool_use(tool["name"]) for tool in body["tools"]]
        else:
            content.append({"type": "text", "text": f"echo: {', '.join(results) or call.text}"})
        message = {
            "id": f"msg_{len(self.calls)}",
            "type": "message",
            "role": "assistant",
            "model": MODEL,
            "content": content,
            "stop_reason": "tool_use" if content[-1]["type"] == "tool_use" else "end_turn",
            "stop_sequence": None,
            "usage": self.usage(body),
        }
        if not body.get("stream"):
            return wire.reply(message)
        wire.start_stream()
        for name, fields in events(message):
            wire.event({"type": name} | fields, name)
        wire.end_stream()

    def usage(self, body):
        """Unlike OpenAI's, its count of input leaves out what the cache took or gave."""
        system = blocks({"content": body.get("system", [])})
        marked = "".join(block["text"] for block in system if block.get("cache_control"))
        cached, is_known = CACHED_TOKENS if marked else 0, marked in self.cache
        self.cache.add(marked)
        return {
            "input_tokens": INPUT_TOKENS,
            "cache_creation_input_tokens": 0 if is_known else cached,
            "cache_read_input_tokens": cached if is_known else 0,
            "output_tokens": OUTPUT_TOKENS,
        }


def sign(thought):
    return sha256(thought.encode()).hexdigest()


def tool_use(name):
    return {"type": "tool_use", "id": f"toolu_{name}", "name": name, "input": {"city": "Oslo"}}


def thinks(body):
    return body.get("thinking", {}).get("type") in ("enabled", "adaptive")


def blocks(message, kind=None):
    content = message["content"]
    content = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [block for block in content if kind in (None, block.get("type"))]


def events(message):
    usage = message["usage"] | {"output_tokens": 1}
    begun = message | {"content": [], "stop_reason": None, "usage": usage}
    yield "message_start", {"message": begun}
    yield "ping", {}
    for index, block in enumerate(message["content"]):
        empty, deltas = pieces(block)
        yield "content_block_start", {"index": index, "content_block": block | empty}
        for delta in deltas:
            yield "content_block_delta", {"index": index, "delta": delta}
        yield "content_block_stop", {"index": index}
    end = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    # The count is a total, which includes the one at the start.
    yield "message_delta", {"delta": end, "usage": {"output_tokens": OUTPUT_TOKENS}}
    yield "message_stop", {}


def pieces(block):
    """What a block lacks at its start, and the deltas that fill it."""

    def halves(kind, field, text):
        return [{"type": kind, field: half} for half in (text[:6], text[6:])]

    match block["type"]:
        case "text":
            return {"text": ""}, halves("text_delta", "text", block["text"])
        case "thinking":
            signature = {"type": "signature_delta", "signature": block["signature"]}
            thought = halves("thinking_delta", "thinking", block["thinking"])
            return {"thinking": "", "signature": ""}, [*thought, signature]
        case "tool_use":
            # The service's first piece is empty.
            first = {"type": "input_json_delta", "partial_json": ""}
            rest = halves("input_json_delta", "partial_json", json.dumps(block["input"]))
            return {"input": {}}, [first, *rest]


def require(condition, complaint):
    if not condition:
        raise Refusal(complaint)


def check_limits(body):
    require(isinstance(body.get("max_tokens"), int), "max_tokens: Field required")
    if body.get("thinking", {}).get("type") == "enabled":
        budget = body["thinking"].get("budget_tokens", 0)
        require(budget >= 1024, "thinking.budget_tokens: must be at least 1024")
        require(budget < body["max_tokens"], "max_tokens must be greater than budget_tokens")


def check_prompt(body, allowed):
    for name in body:
        require(name in allowed, f"{name}: Extra inputs are not permitted")
    for name in ["model", "messages"]:
        require(body.get(name), f"{name}: Field required")
    if body["model"] != MODEL:
        raise Refusal(f"model: {body['model']}", 404, "not_found_error")
    for tool in body.get("tools", []):
        require("name" in tool and "input_schema" in tool, "tools: name and input_schema required")
    for block in blocks({"content": body.get("system") or []}):
        check_block(block)
    for message in body["messages"]:
        require(message.get("role") in ("user", "assistant"), f"Unexpected role in {message}")
        require(message.keys() == {"role", "content"}, f"Extra or missing inputs in {message}")
        require(message["content"], "messages must have non-empty content")
        for block in blocks(message):
            check_block(block)
    check_tool_loop(body)


def check_block(block):
    require(block.get("type") in BLOCKS, f"Unexpected type of block in {block}")
    match block["type"]:
        case "text":
            require(block["text"].strip(), "text content blocks must be non-empty")
        case "image" if block["source"]["type"] == "base64":
            require(block["source"].get("media_type") in PICTURES, "Unexpected media_type")
        case "tool_use":
            require(isinstance(block["input"], dict), "tool_use.input: must be an object")
        case "thinking":
            is_signed = block.get("signature") == sign(block["thinking"])
            require(is_signed, "Invalid `signature` in `thinking` block")


def check_tool_loop(body):
    messages, asked = body["messages"], []
    # The empty message at the end finds a last call that has no result.
    for message in [*messages, {"content": []}]:
        answered = [block["tool_use_id"] for block in blocks(message, "tool_result")]
        require(set(answered) <= set(asked), "a `tool_result` has no `tool_use` just before it")
        leading = [block.get("tool_use_id") for block in blocks(message)[: len(asked)]]
        require(set(asked) == set(leading), "a `tool_use` has no `tool_result` just after it")
        asked = [block["id"] for block in blocks(message, "tool_use")]
    if body.get("thinking", {}).get("type") == "enabled" and blocks(messages[-1], "tool_result"):
        first = blocks(messages[-2])[0]["type"]
        require(first.endswith("thinking"), f"Expected `thinking`, but found `{first}`")
