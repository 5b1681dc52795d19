"""Prints the rates of Aurelio's `semantic-router` on one data set: MODEL SKILLS CASES.

It gets the same model and the same texts as Usher. It has no notion of a conversation, so each
turn is routed alone.
"""

import asyncio
import json
import sys
from pathlib import Path

from accuracy import read
from semantic_router import IndexedRouter, Route
from semantic_router.encoders import HuggingFaceEncoder

# The package has no default, and this was its last one for these models.
THRESHOLD = 0.5


def percent(outcomes: list[bool]) -> float | None:
    return 100 * sum(outcomes) / len(outcomes) if outcomes else None


def main(model: str, skills_file: str, cases_file: str) -> None:
    routes = [
        Route(name=skill["skill"], utterances=skill["triggers"] or [skill["description"]])
        for skill in read(Path(skills_file))
    ]
    router = IndexedRouter(routes=routes, encoder=HuggingFaceEncoder(name=model, device="cpu"))
    turns = [
        turn
        for case in read(Path(cases_file))
        for turn in case.get("turns") or [{"user": case["text"], "agent": case["skill"]}]
    ]
    # This is what a call runs for one text; given them all, it embeds in batches.
    all_scores = asyncio.run(router._scores_many([turn["user"] for turn in turns]))
    results = [
        (turn["agent"], max(scores, key=scores.get), max(scores.values()) >= THRESHOLD)
        for turn, scores in zip(turns, all_scores, strict=True)
    ]

    in_scope = [(wanted == best, is_routed) for wanted, best, is_routed in results if wanted]
    rates = {
        "top1": percent([is_best for is_best, _ in in_scope]),
        "right": percent([is_best and is_routed for is_best, is_routed in in_scope]),
        "wrong": percent([not is_best and is_routed for is_best, is_routed in in_scope]),
        "refused": percent([not is_routed for wanted, _, is_routed in results if not wanted]),
    }
    print(json.dumps(rates))


if __name__ == "__main__":
    main(*sys.argv[1:])
