"""Lets a test stop an agent in the middle of its answer, so that no test depends on timing."""

import asyncio
from pathlib import Path


class Gate:
    """A folder that the test and the agent both see. The message `text` names it."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.text = f"wait at {folder}"

    def open(self):
        (self.folder / "open").touch()

    def reached(self):
        return (self.folder / "reached").exists()

    def cancelled(self):
        return (self.folder / "cancelled").exists()


async def pass_gate(text):
    """Returns at once unless `text` names a gate."""
    if not text.startswith("wait at "):
        return
    folder = Path(text.removeprefix("wait at "))
    (folder / "reached").touch()
    try:
        while folder.exists() and not (folder / "open").exists():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        (folder / "cancelled").touch()
        raise
