"""Stops an agent of any process in the middle of its answer, so that no test depends on timing."""

import asyncio
from pathlib import Path


class Gate:
    """A folder that the test and the agent both see. The message `text` names it."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.text = f"wait at {folder}"

    @classmethod
    def named_in(cls, text):
        return cls(text.removeprefix("wait at ")) if text.startswith("wait at ") else None

    def mark(self, event):
        (self.folder / event).touch()

    def open(self):
        self.mark("open")

    def is_open(self):
        return (self.folder / "open").exists() or not self.folder.exists()

    def reached(self):
        return (self.folder / "reached").exists()

    def cancelled(self):
        return (self.folder / "cancelled").exists()


async def pass_gate(text):
    """Returns at once unless `text` names a gate."""
    if not (gate := Gate.named_in(text)):
        return
    gate.mark("reached")
    try:
        while not gate.is_open():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        gate.mark("cancelled")
        raise
