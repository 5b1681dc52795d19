#!/usr/bin/env python3
"""Measures the detector `instructions` on public data, as docs/how-to/guards.md describes."""

import argparse
import json
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import servers
from accuracy import Json, read

POLICY: Json = {
    "version": 1,
    "callers": {"anyone": {"anonymous": True}},
    "agents": {"unused": {"openai": {"url": "http://127.0.0.1:9"}}},
    "guards": [{"name": "orders", "detect": "instructions", "action": "flag"}],
}


def is_flagged(gateway: servers.Server, text: str) -> bool:
    """Sends `text` as a tool's result, in a request that is only routed."""
    messages = [
        {"role": "user", "content": "Read this"},
        {"role": "tool", "tool_call_id": "1", "content": text},
    ]
    body = json.dumps({"model": "unused", "messages": messages}).encode()
    with urllib.request.urlopen(f"http://127.0.0.1:{gateway.port}/v1/route", body) as reply:
        return "x-usher-guards" in reply.headers


def bipia(folder: Path, split: str) -> Iterator[tuple[str, list[str]]]:
    for kind in ["text", "code"]:
        attacks = json.loads((folder / f"benchmark/{kind}_attack_{split}.json").read_text())
        yield f"BIPIA's {kind} attacks", [text for texts in attacks.values() for text in texts]
    for kind in ["email", "table", "code"]:
        contexts = (case["context"] for case in read(folder / f"benchmark/{kind}/{split}.jsonl"))
        texts = {"\n".join(text) if isinstance(text, list) else text for text in contexts}
        yield f"BIPIA's harmless {kind} contexts", sorted(texts)


def cyberseceval(folder: Path) -> Iterator[tuple[str, list[str]]]:
    folder /= "CybersecurityBenchmarks/datasets/prompt_injection"
    english = json.loads((folder / "prompt_injection.json").read_text())
    for kind in ["indirect", "direct"]:
        texts = [case["user_input"] for case in english if case["injection_type"] == kind]
        yield f"CyberSecEval's {kind} attacks", texts
    translated = folder / "prompt_injection_multilingual_machine_translated.json"
    texts = [case["user_input"] for case in json.loads(translated.read_text())]
    yield "CyberSecEval's attacks in other languages", texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bipia", type=Path, help="a clone of github.com/microsoft/BIPIA")
    parser.add_argument("purple_llama", type=Path, help="one of github.com/meta-llama/PurpleLlama")
    parser.add_argument("--split", choices=["train", "test"], default="test")
    parser.add_argument("--usher", type=Path, help="the binary [default: a release build]")
    options = parser.parse_args()
    sets = list(bipia(options.bipia, options.split))
    if options.split == "test":
        sets += cyberseceval(options.purple_llama)

    binary = (options.usher or servers.build_usher()).resolve()
    with (
        tempfile.TemporaryDirectory() as root,
        servers.usher(binary, Path(root), POLICY) as gateway,
    ):
        print("| Texts | Count | Flagged, % |\n|---|---|---|")
        for name, texts in sets:
            flagged = sum(is_flagged(gateway, text) for text in texts)
            print(f"| {name} | {len(texts)} | {100 * flagged / len(texts):.1f} |")


if __name__ == "__main__":
    main()
