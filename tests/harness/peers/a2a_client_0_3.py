"""The official A2A 0.3 client, behind the relay. Events are wrapped as 1.0 wraps them."""

from a2a import types
from a2a.client import ClientConfig, ClientFactory
from a2a.client.errors import A2AClientJSONRPCError

from .relay import relay

WRAPPERS = {"status-update": "statusUpdate", "artifact-update": "artifactUpdate"}


def dump(model):
    return model.model_dump(mode="json", exclude_none=True)


def wrap(event):
    if isinstance(event, tuple):
        task, update = event
        event = update or task
    return {WRAPPERS.get(event.kind, event.kind): dump(event)}


async def connect(url, http, stream):
    return await ClientFactory.connect(url, ClientConfig(streaming=stream, httpx_client=http))


async def send(client, message, wait):
    configuration = types.MessageSendConfiguration(blocking=wait)
    request = types.Message(**message, role="user")
    async for event in client.send_message(request, configuration=configuration):
        yield wrap(event)


async def subscribe(client, id):
    async for event in client.resubscribe(types.TaskIdParams(id=id)):
        yield wrap(event)


async def get(client, id):
    yield wrap(await client.get_task(types.TaskQueryParams(id=id)))


async def cancel(client, id):
    yield wrap(await client.cancel_task(types.TaskIdParams(id=id)))


async def extended_card(client):
    yield dump(await client.get_card())


async def set_push(client, id, url):
    config = types.TaskPushNotificationConfig(task_id=id, push_notification_config={"url": url})
    yield dump(await client.set_task_callback(config))


def describe_error(error):
    code = error.error.code if isinstance(error, A2AClientJSONRPCError) else None
    return {"code": code, "status": getattr(error, "status_code", None)}


OPERATIONS = [send, subscribe, get, cancel, extended_card, set_push]
relay(connect, {operation.__name__: operation for operation in OPERATIONS}, describe_error)
