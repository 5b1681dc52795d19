"""An ordinary client, for TLS and both versions of HTTP."""

import httpx

from .policy import ADMIN_KEY, APP_KEY
from .tls import client_context
from .waiting import PATIENCE


def client_for(gateway, version="1.1", *, admin=False, certificate=None, key=None):
    """Without TLS, version 2 means prior knowledge. An empty key sends none."""
    base = gateway.admin_url if admin else gateway.url
    key = (ADMIN_KEY if admin else APP_KEY) if key is None else key
    client = httpx.Client(
        base_url=base,
        headers={"authorization": f"Bearer {key}"} if key else {},
        http1=version == "1.1" or base.startswith("https"),
        http2=version == "2",
        verify=client_context(certificate),
        timeout=PATIENCE,
        trust_env=False,
    )
    gateway.stack.callback(client.close)
    return client
