"""Agent frameworks on their default settings, each through a tool loop."""

import asyncio
import json
import os
import subprocess
from unittest.mock import patch

from harness.anthropic_agent import AnthropicAgent
from harness.case import Case
from harness.gateway import Gateway
from harness.policy import APP_KEY, callers
from harness.waiting import PATIENCE
from harness.world import INSTALLED
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

import agents

MODELS = ["chat", "messages", "chat__forecast"]
ANSWER = "echo: Rain in Oslo"


def weather(city: str) -> str:
    """Gives the weather in a city."""
    return f"Rain in {city}"


class Frameworks(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        skills = {"forecast": {"triggers": ["Will it rain?"]}}
        sections = {
            "chat": cls.agent.section(skills=skills),
            "messages": AnthropicAgent(cls.shared).section(),
        }
        url = Gateway(cls.shared, {"callers": callers("app"), "agents": sections}).start().url
        settings = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": APP_KEY}
        cls.enterClassContext(patch.dict(os.environ, settings))
        # Its traces would go to OpenAI itself, whatever the base URL.
        agents.set_tracing_disabled(True)

    def test_the_openai_agents_sdk(self):
        async def run():
            for model in MODELS:
                agent = agents.Agent("Guide", tools=[agents.function_tool(weather)], model=model)
                with self.subTest(model):
                    self.assertEqual((await agents.Runner.run(agent, "hi")).final_output, ANSWER)
                    streamed = agents.Runner.run_streamed(agent, "hi")
                    async for _ in streamed.stream_events():
                        pass
                    self.assertEqual(streamed.final_output, ANSWER)

        asyncio.run(run())

    def test_langchain(self):
        for model in MODELS:
            for options in [{}, {"use_responses_api": True}]:
                with self.subTest(model, **options):
                    llm = ChatOpenAI(model=model, **options).bind_tools([weather])
                    messages = [HumanMessage("hi")]
                    messages.append(llm.invoke(messages))
                    messages += [tool(weather).invoke(call) for call in messages[-1].tool_calls]
                    self.assertEqual("".join(piece.text for piece in llm.stream(messages)), ANSWER)

    def test_vercels_ai_sdk(self):
        command = [INSTALLED / "conda/bin/node", INSTALLED / "npm/ai-sdk.mjs", *MODELS]
        done = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(json.loads(done.stdout), {model: [ANSWER] * 3 for model in MODELS})
