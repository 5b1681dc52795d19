"""A caller that is known by a client certificate keeps its spend when it is renamed."""

from support.case import Case
from support.certificates import CLIENTS, MUTUAL_TLS
from support.gateway import CHAT, Gateway, chat

CALLER = {"certificate": "web.example.org", "budget": {"usd": 2, "per": "lifetime"}}


class Renames(Case):
    def test_spend_follows_a_certificate(self):
        agents = {"echo": self.agent.section | {"price": {"per_call": 1}}}
        gateway = Gateway(self.shared, tls=MUTUAL_TLS, agents=agents, callers={"old": CALLER})
        certificate = CLIENTS.issue_cert("web.example.org")
        client = gateway.start().client("1.1", certificate=certificate, key="")
        self.assert_echo(client.post(CHAT, json=chat("hello")), "hello")

        gateway.edit(callers={"new": CALLER})
        gateway.wait_for(lambda: gateway.log("policy reloaded"), "the rename")
        self.assert_echo(client.post(CHAT, json=chat("hello")), "hello")
        refusal = client.post(CHAT, json=chat("hello"))
        self.assertEqual(refusal.status_code, 402)
        self.assertIn("caller `new`", refusal.text)
