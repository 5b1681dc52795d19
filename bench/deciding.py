"""What a decision by meaning costs beside semantic-router, and the encoder beside ONNX Runtime.

Each side is a process that answers one line at a time, so all are measured in the same way.
"""

import json
import os
import subprocess
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import table
from accuracy import write_policy
from load import interleave
from servers import BENCH, PEERS, RIG, Server
from setting import Setting

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
VECTOR_BYTES = 4 * 384
PYTHON = PEERS / "routers/bin/python"
# More threads would only add to a peer's CPU.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}


@dataclass
class Worker:
    process: subprocess.Popen[bytes]
    # Without this, an answer is a line.
    answer_bytes: int | None
    answers: list[bytes] = field(default_factory=list)

    def cpu_us(self, batches: Iterator[list[str]]) -> float:
        """Its CPU for each line of the next batch."""
        assert self.process.stdin and self.process.stdout
        lines, clock, output = next(batches), Server("", 0, self.process.pid), self.process.stdout
        before = clock.cpu_seconds()
        for line in lines:
            self.process.stdin.write(f"{line}\n".encode())
            self.process.stdin.flush()
            self.answers.append(
                output.read(self.answer_bytes) if self.answer_bytes else output.readline()
            )
        return (clock.cpu_seconds() - before) / len(lines) * 1e6


@contextmanager
def worker(
    command: Sequence[str | Path], folder: Path, answer_bytes: int | None = None
) -> Iterator[Worker]:
    pipe, environment = subprocess.PIPE, os.environ | ONE_THREAD
    with subprocess.Popen(command, cwd=folder, env=environment, stdin=pipe, stdout=pipe) as process:
        yield Worker(process, answer_bytes)


def compare(setting: Setting, lines: list[str], *workers: Worker) -> list[list[float]]:
    """Each worker gets each line once, so no cache can help it."""
    size = -(-len(lines) // (1 + setting.rounds))
    batches = [lines[start : start + size] for start in range(0, len(lines), size)]
    return interleave(setting.rounds, *(partial(each.cpu_us, iter(batches)) for each in workers))


def decisions(setting: Setting) -> None:
    (folder := setting.folder / "decisions").mkdir()
    write_policy(folder, setting.skills(), {})
    texts = list(dict.fromkeys(case["text"] for case in setting.cases()))[::2]
    skills = setting.data / "clinc150/skills.jsonl"
    with (
        worker([setting.binary, "route", "--jsonl"], folder) as usher,
        worker([PYTHON, BENCH / "peers/semantic.py", MODEL, skills], folder) as peer,
    ):
        ours, theirs = compare(setting, [json.dumps({"text": text}) for text in texts], usher, peer)
    table.cpu_row("A decision by meaning", ours, "semantic-router", theirs, 1 / 10)


def encoders(setting: Setting) -> None:
    triggers = [(text, skill["skill"]) for skill in setting.skills() for text in skill["triggers"]]
    cases = [(case["text"], case["skill"]) for case in setting.cases() if case["skill"]]
    texts, labels = zip(*triggers, *cases, strict=True)
    with (
        worker([RIG, "embed", MODEL], setting.folder, VECTOR_BYTES) as usher,
        worker([PYTHON, BENCH / "peers/onnx_encoder.py"], setting.folder, VECTOR_BYTES) as peer,
    ):
        ours, theirs = compare(setting, list(texts), usher, peer)
    table.cpu_row("The encoder alone", ours, "ONNX Runtime int8", theirs, 1)

    def top1(vectors: list[bytes]) -> float:
        command: list[str | Path] = [PYTHON, BENCH / "peers/nearest.py", str(len(triggers))]
        nearest = array("q", subprocess.check_output(command, input=b"".join(vectors)))
        right = [labels[row] == skill for row, (_, skill) in zip(nearest, cases, strict=True)]
        return 100 * sum(right) / len(right)

    our, their = top1(usher.answers), top1(peer.answers)
    beside, result = f"ONNX Runtime int8, {their:.1f}%", f"{our - their:+.1f} points"
    table.row(
        "Its nearest trigger is right", f"{our:.1f}%", beside, result, "≥ −0.3", our - their >= -0.3
    )
