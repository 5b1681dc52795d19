"""Agents that speak only A2A 0.3: one that streams, one that must be polled, and one over REST."""

import logging
from types import SimpleNamespace

from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCard, DataPart, MessageSendConfiguration, Part, TextPart
from a2a.utils import new_agent_text_message, new_task
from starlette.applications import Starlette
from starlette.routing import Mount

from .a2a_executors import Echo, Quote
from .loopback import serve

# It warns at the end of every stream.
logging.getLogger("a2a.server.events.event_queue").setLevel(logging.ERROR)

SDK = SimpleNamespace(
    text_part=lambda text: Part(TextPart(text=text)),
    data_part=lambda data: Part(DataPart(data=data)),
    message=new_agent_text_message,
    task=new_task,
)


class NeverWaits(DefaultRequestHandler):
    async def on_message_send(self, params, context=None):
        params.configuration = MessageSendConfiguration(blocking=False)
        return await super().on_message_send(params, context)


def agent(url, skill, example, handler, executor, binding="JSONRPC"):
    # Over REST, the SDK puts the card under this path too.
    path = "/rpc" if binding == "JSONRPC" else ""
    card = AgentCard(
        name=skill,
        description=f"Knows about {skill}",
        version="1.0.0",
        url=f"{url}/{skill}{path}",
        preferred_transport=binding,
        capabilities={"streaming": handler is not NeverWaits},
        default_input_modes=["text/plain", "application/json"],
        default_output_modes=["text/plain", "application/json"],
        skills=[
            {
                "id": skill,
                "name": skill,
                "description": f"Finds {skill}",
                "tags": [skill],
                "examples": [example],
            }
        ],
    )
    kind = A2AStarletteApplication if binding == "JSONRPC" else A2ARESTFastAPIApplication
    application = kind(card, handler(executor(SDK), InMemoryTaskStore()))
    return Mount(f"/{skill}", app=application.build(rpc_url=path))


def app(url):
    hotels = agent(url, "hotels", "I need a hotel room for tonight", DefaultRequestHandler, Echo)
    insurance = agent(url, "insurance", "How much is it to insure my car?", NeverWaits, Quote)
    ferries = agent(
        url, "ferries", "When is the next ferry?", DefaultRequestHandler, Echo, "HTTP+JSON"
    )
    return Starlette(routes=[hotels, insurance, ferries])


serve(app)
