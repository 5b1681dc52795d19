"""The listeners' own certificates: handshakes, renewal, and files that are wrong."""

import http.client
import ssl
from contextlib import closing

from harness.bodies import CHAT, chat
from harness.connections import Http1, connect
from harness.httpx_client import client_for
from harness.policy import ADMIN
from harness.tls import SERVER, SERVERS, TLS, client_context
from harness.transport_case import TransportCase


class Listeners(TransportCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.gateway = cls.new_gateway(cls.shared, tls=TLS, admin=ADMIN | {"tls": TLS}).start()
        cls.urls = [cls.gateway.url, cls.gateway.admin_url]

    def presented(self):
        peers = [self.enterContext(connect(url)) for url in self.urls]
        return {peer.getpeercert(binary_form=True) for peer in peers}

    def renew(self, certificate):
        self.gateway.write_files(certificate.files("server"))
        self.gateway.wait_for(lambda: self.presented() == {certificate.der}, "the renewal")

    def test_versions_and_alpn(self):
        for url in self.urls:
            for version in [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]:
                for offered, chosen in [
                    (["h2", "http/1.1"], "h2"),
                    (["http/1.1"], "http/1.1"),
                    ([], None),
                ]:
                    context = client_context()
                    context.minimum_version = context.maximum_version = version
                    with self.subTest(url=url, version=version, offered=offered):
                        peer = self.enterContext(connect(url, context, offered))
                        self.assertEqual(peer.selected_alpn_protocol(), chosen)

    def test_plain_http_is_not_served(self):
        for url in self.urls:
            plain = self.enterContext(closing(Http1(url.replace("https", "http"))))
            with self.subTest(url), self.assertRaises((OSError, http.client.HTTPException)):
                plain.call("/healthz")

    def test_a_silent_peer_delays_no_other(self):
        for url in self.urls:
            self.enterContext(connect(url.replace("https", "http")))
        self.assert_echo(client_for(self.gateway).post(CHAT, json=chat("hello")), "hello")
        self.assertEqual(client_for(self.gateway, admin=True).get("/api/session").status_code, 200)

    def test_a_renewal_keeps_open_connections(self):
        connection = self.enterContext(closing(Http1(self.gateway.url)))
        connection.call("/healthz")
        peer = connection.sock
        self.renew(SERVERS.issue("127.0.0.1", key="rsa"))
        self.assertEqual(connection.call(CHAT, chat("hello"))[0], 200)
        self.assertIs(connection.sock, peer)

    def test_a_broken_pair_leaves_the_last_good_one(self):
        good, renewed = self.presented(), SERVERS.issue("127.0.0.1")
        before = len(self.gateway.complaints())
        # Half of a renewal: the new certificate beside the old key.
        self.gateway.write_files({"server.pem": renewed.file.read_bytes()})
        logged = self.gateway.wait_for(lambda: self.gateway.complaints()[before:], "a complaint")
        self.assertRegex(str(logged), r"server\.(pem|key)")
        self.assertEqual(self.presented(), good)
        self.renew(renewed)


class BadFiles(TransportCase):
    def refusal(self, command="check", **sections):
        other = SERVERS.issue("127.0.0.1").files("other")
        files = other | {"empty.pem": b"", "cut.pem": other["other.pem"][:200]}
        result = self.new_gateway(self.stack, files, **sections).command(command)
        self.assertEqual(result.returncode, 1, result.stdout + result.stderr)
        for key in [other["other.key"], SERVER.key_file.read_bytes()]:
            self.assertNotIn(key.decode().splitlines()[1], result.stderr)
        return result.stderr

    def test_good_files_pass(self):
        self.new_gateway(self.stack, tls=TLS, admin=ADMIN | {"tls": TLS}).run("check")

    def test_check_names_the_file_and_the_fault(self):
        for key, file, fault in [
            ("cert_file", "missing.pem", "No such file"),
            ("cert_file", "empty.pem", "no certificate"),
            ("cert_file", "other.key", "no certificate"),
            ("cert_file", "cut.pem", "PEM"),
            ("key_file", "missing.key", "No such file"),
            ("key_file", "other.pem", "no private key"),
            ("key_file", "other.key", "match|belong|not the key"),
            ("client_ca_file", "missing.pem", "No such file"),
            ("client_ca_file", "empty.pem", "no certificate"),
        ]:
            with self.subTest(key=key, file=file):
                message = self.refusal(tls=TLS | {key: file})
                self.assertIn(file, message)
                self.assertRegex(message, fault)

    def test_check_reads_the_admin_listeners_files(self):
        admin = ADMIN | {"tls": TLS | {"key_file": "other.key"}}
        self.assertIn("other.key", self.refusal(admin=admin))

    def test_check_reads_an_agents_files(self):
        for tls, named in [
            ({"ca_file": "missing.pem"}, "missing.pem"),
            ({"ca_file": "empty.pem"}, "empty.pem|ca_file"),
            ({"cert_file": "server.pem"}, "key_file"),
            (TLS | {"key_file": "other.key"}, "other.key|key_file"),
        ]:
            with self.subTest(tls):
                agent = {"openai": {"url": self.agent.url.replace("http", "https")}, "tls": tls}
                self.assertRegex(self.refusal(agents={"echo": agent}), named)

    def test_an_agents_tls_allows_no_plain_endpoint(self):
        secure = self.agent.url.replace("http", "https")
        for first, second in [(self.agent.url, secure), (secure, self.agent.url)]:
            agent = {"openai": {"url": first}, "endpoints": [{"url": second}], "tls": TLS}
            self.assertIn("https://", self.refusal(agents={"echo": agent}))

    def test_the_gateway_does_not_start(self):
        self.assertIn("other.key", self.refusal("serve", tls=TLS | {"key_file": "other.key"}))
