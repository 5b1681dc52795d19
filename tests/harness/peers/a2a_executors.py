"""What the A2A agents do. Both generations of the SDK run this, each with its own `sdk` helpers."""

import asyncio
import json
from collections import defaultdict

from a2a.server.agent_execution import AgentExecutor
from a2a.server.tasks import TaskUpdater

from ..gate import pass_gate


class Executor(AgentExecutor):
    def __init__(self, sdk):
        self.sdk = sdk

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class Echo(Executor):
    """Echoes in two chunks, unless the text is one of a few commands."""

    def __init__(self, sdk):
        super().__init__(sdk)
        self.heard = defaultdict(list)

    async def execute(self, context, event_queue):
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        part, text = self.sdk.text_part, context.get_user_input()
        heard = self.heard[context.context_id]
        heard.append(text)
        if text == "greet":
            return await event_queue.enqueue_event(self.sdk.message("Hello", context.context_id))
        if not context.current_task:
            await event_queue.enqueue_event(self.sdk.task(context.message))
        await task.start_work()

        if context.current_task and heard[-2:-1] == ["book"]:
            await task.add_artifact([part(f"Booked for {text}")])
        elif text == "book":
            return await task.requires_input(task.new_agent_message([part("Which day?")]))
        elif text == "fail":
            return await task.failed(task.new_agent_message([part("No seats left")]))
        elif text == "recall":
            await task.add_artifact([part(json.dumps(heard[:-1]))])
        elif not text:
            await task.add_artifact(list(context.message.parts))
        else:
            await task.add_artifact([part("echo: ")], "answer")
            await pass_gate(text)
            await task.add_artifact([part(text)], "answer", append=True, last_chunk=True)
        await task.complete()


class Quote(Executor):
    """Stays submitted for a moment, and then finishes with a data part."""

    async def execute(self, context, event_queue):
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await event_queue.enqueue_event(self.sdk.task(context.message))
        await asyncio.sleep(0.1)
        await task.add_artifact([self.sdk.data_part({"price": 12.5, "currency": "EUR"})])
        await task.complete()
