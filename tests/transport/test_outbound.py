"""Calls to agents through a real proxy, and over HTTP/2."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from harness.a2a_agent import A2aAgent
from harness.bodies import CHAT, answer, chat
from harness.httpx_client import client_for
from harness.mcp_server import McpServer
from harness.openai_agent import OpenAiAgent
from harness.policy import ADMIN
from harness.processes import reserve_port, spawn, temporary_folder
from harness.tls import SERVER, SERVERS, server_context
from harness.transport_case import TransportCase
from harness.waiting import eventually

TRUST = {"tls": {"ca_file": "servers.pem"}}
# Loopback is never proxied. This address leads there too, but is not known as loopback.
HOST = "0.0.0.0"
KINDS = {"openai": OpenAiAgent, "a2a": A2aAgent, "mcp": McpServer}


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class ThroughAProxy(TransportCase):
    def setUp(self):
        super().setUp()
        folder, port = temporary_folder(self.stack), reserve_port(self.stack)
        settings = f"Listen 127.0.0.1\nPort {port}\nLogLevel Connect\nBasicAuth usher hunter2\n"
        (folder / "settings").write_text(settings)
        self.proxy_log = folder / "log"
        with self.proxy_log.open("w") as log:
            spawn(self.stack, ["tinyproxy", "-d", "-c", folder / "settings"], stdout=log)
        eventually(lambda: is_listening(port), "the proxy")
        self.proxy = f"http://usher:hunter2@127.0.0.1:{port}"

        tls = server_context(SERVERS.issue(HOST))
        self.peers = {name: kind(self.stack, tls) for name, kind in KINDS.items()}
        self.peers["plain"] = OpenAiAgent(self.stack)
        agents = {
            name: peer.section() | (TRUST if peer.tls else {}) for name, peer in self.peers.items()
        }
        agents["mcp"]["skills"] = {"echo": {"text_argument": "text"}}
        agents = json.loads(json.dumps(agents).replace("127.0.0.1", HOST))
        agents["local"] = self.agent.section()
        self.gateway = self.new_gateway(self.stack, agents=agents, admin=ADMIN)
        inherited = self.gateway.environment.items()
        self.gateway.environment = {k: v for k, v in inherited if not k.lower().endswith("_proxy")}

    def ask(self, model):
        return client_for(self.gateway).post(CHAT, json=chat("hi", model))

    def health_of(self, name):
        agents = self.gateway.read("agents")["agents"]
        return next(agent for agent in agents if agent["name"] == name)["endpoints"][0]["health"]

    def requests_for(self, peer):
        address = f"{HOST}:{peer.host.partition(':')[2]}"
        lines = self.proxy_log.read_text().splitlines()
        return [line for line in lines if "Request" in line and address in line]

    def test_each_protocol_goes_through_it_and_a_tunnel_is_reused(self):
        self.gateway.start(HTTPS_PROXY=self.proxy, http_proxy=self.proxy)
        # The first health probe opens a tunnel of its own, which no call reuses.
        self.gateway.wait_for(lambda: self.health_of("openai") == "healthy", "the first probe")
        probes = len(self.requests_for(self.peers["openai"]))
        for model in ["openai", "openai", "a2a", "mcp/echo", "plain", "local"]:
            self.assert_echo(self.ask(model), "hi")
        for peer in self.peers.values():
            self.assertTrue(self.requests_for(peer), peer)
        self.assertEqual(len(self.requests_for(self.peers["openai"])) - probes, 1)
        self.assertNotIn(self.agent.host, self.proxy_log.read_text())
        self.assertNotIn("proxy-authorization", self.peers["openai"].calls[0].headers)

    def test_no_proxy_exempts_a_host(self):
        self.gateway.start(HTTPS_PROXY=self.proxy, NO_PROXY=f"example.org,{HOST}")
        self.assert_echo(self.ask("openai"), "hi")
        self.assertEqual(self.requests_for(self.peers["openai"]), [])

    def test_a_refusal_names_the_proxy_but_not_its_password(self):
        self.gateway.start(HTTPS_PROXY=self.proxy.replace("hunter2", "hunter3"))
        reply = self.ask("openai")
        self.assert_error(reply, 502, "agent_unreachable")
        self.assertIn("proxy", reply.text)
        self.assertNotIn("hunter3", reply.text + self.gateway.log)


class OverHttp2(TransportCase):
    def test_calls_at_once_share_one_connection(self):
        listener = self.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        command = [sys.executable, "-m", "hypercorn", "harness.peers.connection_agent:app"]
        command += ["--certfile", SERVER.file, "--keyfile", SERVER.key_file]
        command += ["--bind", f"fd://{listener.fileno()}", "--workers", "0"]
        options = {"pass_fds": [listener.fileno()], "stderr": subprocess.DEVNULL}
        spawn(self.stack, command, **options)
        url = f"https://127.0.0.1:{listener.getsockname()[1]}/v1"
        agent = {"openai": {"url": url}, "timeouts": {"connect": "60s"}} | TRUST
        client = client_for(self.new_gateway(self.stack, agents={"echo": agent}).start())

        def ask(text):
            return answer(client.post(CHAT, json=chat(text, "echo")).text)

        first = ask("alone")
        self.assertRegex(first, r"^HTTP/2 from port \d+$")
        with ThreadPoolExecutor(4) as threads:
            self.assertEqual(set(threads.map(ask, ["together" + "." * 200_000] * 4)), {first})
