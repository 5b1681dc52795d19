"""The fastembed engine on the real ONNX Runtime, beside the builtin engine."""

import json
import os
import subprocess
import tempfile
import unittest
from importlib.util import find_spec
from pathlib import Path

TEXTS = ["I got charged twice!", "You billed my card two times", "How tall do giraffes grow?"]


def route(routing):
    skills = {
        "refund": {"triggers": ["I want my money back", "I was charged twice"]},
        "flights": {"triggers": ["Book me a flight to Paris"]},
    }
    agents = {"shop": {"openai": {"url": "http://127.0.0.1:1"}, "skills": skills}}
    library = next(Path(find_spec("onnxruntime").origin).parent.glob("capi/libonnxruntime.*"))
    with tempfile.TemporaryDirectory() as folder:
        policy = {"version": 1, "agents": agents, "routing": routing}
        Path(folder, "usher.yaml").write_text(json.dumps(policy))
        printed = subprocess.check_output(
            [os.environ["USHER"], "route", "--jsonl"],
            input="\n".join(json.dumps({"text": text}) for text in TEXTS),
            env=os.environ | {"ORT_DYLIB_PATH": str(library)},
            cwd=folder,
            text=True,
        )
    return [json.loads(line) for line in printed.splitlines()]


class Fastembed(unittest.TestCase):
    def test_an_onnx_model_routes_as_the_builtin_engine_does(self):
        decisions = route({"engine": "fastembed", "model": "Xenova/all-MiniLM-L6-v2"})
        stages = [decision["stage"] for decision in decisions]
        self.assertEqual(stages, ["similarity", "classifier", "no_route"])
        for onnx, builtin in zip(decisions[:2], route({})[:2], strict=True):
            self.assertEqual(onnx["skill"], "refund")
            cosines = [decision["candidates"][0]["similarity"] for decision in (onnx, builtin)]
            self.assertAlmostEqual(*cosines, delta=0.02)

    def test_a_name_from_the_catalogue(self):
        decisions = route({"engine": "fastembed", "model": "AllMiniLML6V2Q"})
        self.assertEqual([decision["skill"] for decision in decisions], ["refund", "refund", None])
