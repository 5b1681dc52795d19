"""A private authority and mutual TLS, toward agents of each protocol."""

import json

from harness.a2a_agent import A2aAgent
from harness.bodies import CHAT, chat
from harness.httpx_client import client_for
from harness.mcp_server import McpServer
from harness.openai_agent import OpenAiAgent
from harness.policy import ADMIN
from harness.tls import CLIENTS, FOREIGN, SERVERS, TLS, server_context
from harness.transport_case import TransportCase

KINDS = {"openai": OpenAiAgent, "a2a": A2aAgent, "mcp": McpServer}
IDENTITY = CLIENTS.issue("usher.example.org")
FILES = (
    IDENTITY.files("usher")
    | IDENTITY.files("renewed")
    | FOREIGN.issue("usher.example.org").files("stranger")
)
TRUST = {"ca_file": "servers.pem"}


def showing(name):
    return TRUST | {"cert_file": f"{name}.pem", "key_file": f"{name}.key"}


class ToAgents(TransportCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.private = cls.agents_with(server_context())
        cls.mutual = cls.agents_with(server_context(clients=CLIENTS))
        cls.misnamed = cls.agents_with(server_context(SERVERS.issue("other.example.org")))
        cls.public = cls.agents_with(server_context(FOREIGN.issue("127.0.0.1")))
        cases = {
            "private": (cls.private, TRUST),
            "mutual": (cls.mutual, showing("usher")),
            "renewed": (cls.mutual, showing("renewed")),
            "public": (cls.public, None),
            "no-authority": (cls.private, None),
            "replaced-authority": (cls.public, TRUST),
            "misnamed": (cls.misnamed, TRUST),
            "no-certificate": (cls.mutual, TRUST),
            "stranger": (cls.mutual, showing("stranger")),
        }
        agents = {
            f"{case}-{protocol}": agent.section()
            | {"price": "free"}
            | ({"tls": tls} if tls else {})
            | ({"skills": {"echo": {"text_argument": "text"}}} if protocol == "mcp" else {})
            for case, (group, tls) in cases.items()
            for protocol, agent in group.items()
        }
        routing = {"engine": "remote", "model": "m", "remote": {"url": f"{cls.agent.url}/v1"}}
        cls.gateway = cls.new_gateway(
            cls.shared, FILES, agents=agents, routing=routing, admin=ADMIN
        )
        # The foreign authority stands in for the system's.
        cls.client = client_for(cls.gateway.start(SSL_CERT_FILE="foreign.pem"))

    @classmethod
    def agents_with(cls, tls):
        return {protocol: kind(cls.shared, tls) for protocol, kind in KINDS.items()}

    def ask(self, case, protocol):
        name = f"{case}-{protocol}"
        return self.client.post(
            CHAT, json=chat(name, f"{name}/echo" if protocol == "mcp" else name)
        )

    def assert_served(self, case):
        for protocol in KINDS:
            with self.subTest(case=case, protocol=protocol):
                self.assert_echo(self.ask(case, protocol), f"{case}-{protocol}")

    def assert_refused(self, case, agents, cause):
        for protocol in KINDS:
            with self.subTest(case=case, protocol=protocol):
                reply = self.ask(case, protocol)
                self.assertIn(reply.status_code, [502, 503], reply.text)
                self.assertEqual(agents[protocol].got(f"{case}-{protocol}"), [])
                # The request never arrived, so nothing is charged for it.
                self.assertNotIn("x-usher-estimated", reply.headers)
                self.assertNotIn("127.0.0.1", reply.text)
                # An agent that is out of service gave its cause to the log.
                name = f"{case}-{protocol}"
                logged = [line for line in self.gateway.complaints() if name in line]
                self.assertIn(cause, reply.text if reply.status_code == 502 else str(logged))

    def test_a_private_authority_holds_for_its_agent_alone(self):
        self.assert_served("private")
        self.assert_refused("no-authority", self.private, "not from a trusted authority")

    def test_a_private_authority_replaces_the_systems(self):
        self.assert_served("public")
        self.assert_refused("replaced-authority", self.public, "not from a trusted authority")

    def test_the_agents_name_is_checked(self):
        self.assert_refused("misnamed", self.misnamed, "for another name")

    def test_mutual_tls(self):
        self.assert_served("mutual")
        for protocol in KINDS:
            self.assertEqual(
                self.mutual[protocol].got(f"mutual-{protocol}")[0].certificate, IDENTITY.der
            )
        # Neither may use the connections that are open to that same address by now.
        self.assert_refused("no-certificate", self.mutual, "requires a client certificate")
        self.assert_refused("stranger", self.mutual, "did not accept")

    def test_a_renewed_certificate_is_used(self):
        self.assert_served("renewed")
        renewed = CLIENTS.issue("usher.example.org")
        self.gateway.write_files(renewed.files("renewed"))
        for protocol in KINDS:

            def is_shown(protocol=protocol):
                self.assert_echo(self.ask("renewed", protocol), f"renewed-{protocol}")
                return self.mutual[protocol].calls[-1].certificate == renewed.der

            with self.subTest(protocol):
                self.gateway.wait_for(is_shown, "the new certificate")

    def test_a_registered_agent_cannot_name_files(self):
        admin = client_for(self.gateway, admin=True)
        reply = admin.put(
            "/api/agents/new", json=self.mutual["openai"].section(tls=showing("usher"))
        )
        self.assert_error(reply, 422, "invalid_policy")
        self.assertRegex(reply.text, "tls|file")


class Editing(TransportCase):
    def setUp(self):
        super().setUp()
        self.agents = {
            "plain": {"openai": {"url": "https://127.0.0.1:1/v1"}},
            "mutual": {"openai": {"url": "https://127.0.0.1:1/v1"}, "tls": showing("usher")},
        }
        gateway = self.new_gateway(self.stack, FILES, agents=self.agents, tls=TLS, admin=ADMIN)
        self.admin = client_for(gateway.start(), admin=True)

    def put(self, **sections):
        shown = self.admin.get("/api/policy").json()
        text = json.dumps(json.loads(shown["text"]) | sections, indent=1)
        return self.admin.put("/api/policy", json={"text": text, "base": shown["version"]})

    def test_an_editor_cannot_change_tls(self):
        def agent(name, **keys):
            return {"agents": self.agents | {name: self.agents.get(name, {}) | keys}}

        elsewhere = {"url": "https://127.0.0.1:2/v1"}
        admin = json.loads(self.admin.get("/api/policy").json()["text"])["admin"]
        for case, sections in {
            "another certificate": {"tls": TLS | {"cert_file": "usher.pem"}},
            "authorities for callers": {"tls": TLS | {"client_ca_file": "foreign.pem"}},
            "no TLS": {"tls": None},
            "the admin listener's": {"admin": admin | {"tls": TLS}},
            "an agent's first file": agent("plain", tls=TRUST),
            "an agent's other files": agent("mutual", tls=showing("stranger")),
            "the system's authorities": agent("mutual", tls=showing("usher") | {"ca_file": None}),
            "none of an agent's files": agent("mutual", tls=None),
            "a copy of an agent": agent("copy", **self.agents["mutual"]),
            "another address": agent("mutual", openai=elsewhere),
            "one more address": agent("mutual", endpoints=[elsewhere]),
        }.items():
            with self.subTest(case):
                reply = self.put(**sections)
                self.assert_error(reply, 422, "invalid_policy")
                self.assertIn("edit the file on disk", reply.text)

    def test_an_editor_can_change_the_rest_of_such_an_agent_or_remove_it(self):
        priced = self.agents | {"mutual": self.agents["mutual"] | {"price": "free"}}
        for agents in [priced, {"plain": self.agents["plain"]}]:
            reply = self.put(agents=agents)
            self.assertEqual(reply.status_code, 200, reply.text)
