"""The official A2A 1.x client, behind the relay."""

from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.utils.errors import JSON_RPC_ERROR_CODE_MAP
from google.protobuf.json_format import MessageToDict, ParseDict

from .relay import relay


async def connect(url, http, stream):
    return await create_client(url, ClientConfig(streaming=stream, httpx_client=http))


async def send(client, message, wait):
    request = {
        "message": message | {"role": "ROLE_USER"},
        "configuration": {"returnImmediately": not wait},
    }
    async for event in client.send_message(ParseDict(request, types.SendMessageRequest())):
        yield MessageToDict(event)


async def subscribe(client, id):
    async for event in client.subscribe(types.SubscribeToTaskRequest(id=id)):
        yield MessageToDict(event)


async def get(client, id):
    yield {"task": MessageToDict(await client.get_task(types.GetTaskRequest(id=id)))}


async def cancel(client, id):
    yield {"task": MessageToDict(await client.cancel_task(types.CancelTaskRequest(id=id)))}


async def list_tasks(client, **filters):
    yield MessageToDict(await client.list_tasks(ParseDict(filters, types.ListTasksRequest())))


async def extended_card(client):
    yield MessageToDict(await client.get_extended_agent_card(types.GetExtendedAgentCardRequest()))


async def set_push(client, id, url):
    config = types.TaskPushNotificationConfig(task_id=id, url=url)
    yield MessageToDict(await client.create_task_push_notification_config(config))


def describe_error(error):
    response = getattr(error.__cause__, "response", None)
    status = getattr(response, "status_code", None)
    return {"code": JSON_RPC_ERROR_CODE_MAP.get(type(error)), "status": status}


OPERATIONS = [send, subscribe, get, cancel, list_tasks, extended_card, set_push]
relay(connect, {operation.__name__: operation for operation in OPERATIONS}, describe_error)
