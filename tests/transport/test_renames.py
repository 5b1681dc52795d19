"""A caller that is known by a client certificate keeps its spend when it is renamed."""

from harness.bodies import CHAT, chat
from harness.httpx_client import client_for
from harness.tls import CLIENTS, MUTUAL_TLS
from harness.transport_case import TransportCase

CALLER = {"certificate": "web.example.org", "budget": {"usd": 2, "per": "lifetime"}}


class Renames(TransportCase):
    def test_spend_follows_a_certificate(self):
        gateway = self.new_gateway(self.shared, tls=MUTUAL_TLS, callers={"old": CALLER})
        certificate = CLIENTS.issue("web.example.org")
        client = client_for(gateway.start(), "1.1", certificate=certificate, key="")
        self.assert_echo(client.post(CHAT, json=chat("hello")), "hello")

        gateway.edit(callers={"new": CALLER})
        gateway.wait_for(lambda: gateway.entries("policy reloaded"), "the rename")
        self.assert_echo(client.post(CHAT, json=chat("hello")), "hello")
        refusal = client.post(CHAT, json=chat("hello"))
        self.assertEqual(refusal.status_code, 402)
        self.assertIn("caller `new`", refusal.text)
