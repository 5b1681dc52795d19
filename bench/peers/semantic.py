"""Answers each `{"text": …}` line with the route that semantic-router gives it: MODEL SKILLS."""

import asyncio
import json
import sys
from pathlib import Path

from semantic_router import IndexedRouter, Route
from semantic_router.encoders import HuggingFaceEncoder

model, skills_file = sys.argv[1:]
skills = map(json.loads, Path(skills_file).read_text(encoding="utf-8").splitlines())
routes = [Route(name=skill["skill"], utterances=skill["triggers"]) for skill in skills]
router = IndexedRouter(routes=routes, encoder=HuggingFaceEncoder(name=model, device="cpu"))

with asyncio.Runner() as runner:
    for line in sys.stdin:
        choice = runner.run(router.acall(json.loads(line)["text"]))
        print(json.dumps(str(choice)), flush=True)
