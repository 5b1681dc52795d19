"""Agents that speak only A2A 1.0: one that streams, one that must be polled, and one over REST."""

from types import SimpleNamespace

from a2a import helpers
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCard
from starlette.applications import Starlette
from starlette.routing import Mount

from .a2a_executors import Echo, Quote
from .loopback import serve

SDK = SimpleNamespace(
    text_part=helpers.new_text_part,
    data_part=helpers.new_data_part,
    message=lambda text, context: helpers.new_text_message(text, context_id=context),
    task=helpers.new_task_from_user_message,
)


class NeverWaits(DefaultRequestHandler):
    async def on_message_send(self, params, context):
        params.configuration.return_immediately = True
        return await super().on_message_send(params, context)


def agent(url, skill, example, handler, executor, binding="JSONRPC"):
    interface = {"url": f"{url}/{skill}/rpc", "protocol_binding": binding}
    card = AgentCard(
        name=skill,
        description=f"Knows about {skill}",
        version="1.0.0",
        supported_interfaces=[interface | {"protocol_version": "1.0"}],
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
    serving = handler(executor(SDK), InMemoryTaskStore(), card)
    if binding == "JSONRPC":
        rpc = create_jsonrpc_routes(serving, "/rpc")
    else:
        rpc = create_rest_routes(serving, path_prefix="/rpc")
    return Mount(f"/{skill}", routes=create_agent_card_routes(card) + rpc)


def app(url):
    flights = agent(url, "flights", "Book me a flight to Paris", DefaultRequestHandler, Echo)
    freight = agent(url, "freight", "What does it cost to ship a pallet?", NeverWaits, Quote)
    trains = agent(
        url, "trains", "When is the next train?", DefaultRequestHandler, Echo, "HTTP+JSON"
    )
    return Starlette(routes=[flights, freight, trains])


serve(app)
