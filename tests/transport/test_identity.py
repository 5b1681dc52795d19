"""Client certificates, as a caller's identity and as a second lock on the admin listener."""

from contextlib import closing, suppress

import httpx
from harness.bodies import CHAT, chat, rpc
from harness.certificates import Authority
from harness.connections import Http1, connect
from harness.httpx_client import client_for
from harness.policy import ADMIN, APP_KEY
from harness.tls import CLIENTS, FOREIGN, MUTUAL_TLS, client_context
from harness.transport_case import TransportCase

SPIFFE = "spiffe://example.org/web-app"
PAGE = "https://app.example.org"
CALLERS = {
    "app": {"key": APP_KEY},
    "by-dns": {"certificate": ["old.example.org", "web.example.org"]},
    "by-uri": {"certificate": SPIFFE},
    "by-email": {"certificate": "ana@example.org"},
    "by-common-name": {"certificate": "Batch jobs"},
    "leaver": {"certificate": "leaver.example.org"},
    "broke": {"certificate": "broke.example.org", "budget": {"usd": 0, "per": "day"}},
}
WEB = CLIENTS.issue("web.example.org")
UNTRUSTED = {
    "foreign": FOREIGN.issue("web.example.org"),
    "expired": CLIENTS.issue("web.example.org", expired=True),
}


class Identity(TransportCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        admin = ADMIN | {"tls": MUTUAL_TLS}
        cls.gateway = cls.new_gateway(
            cls.shared,
            tls=MUTUAL_TLS,
            admin=admin,
            callers=CALLERS,
            allowed_origins=[PAGE],
        )
        cls.gateway.start()

    def post(self, certificate, key="", version="1.1"):
        client = client_for(self.gateway, version, certificate=certificate, key=key)
        return client.post(CHAT, json=chat("hello"))

    def caller_of(self, reply):
        self.assert_echo(reply, "hello")
        return self.logged_caller(reply)

    def logged_caller(self, reply):
        wanted = reply.headers["x-usher-request-id"]
        [line] = self.gateway.wait_for(
            lambda: [
                line for line in self.gateway.entries("request") if line["request_id"] == wanted
            ],
            "the log",
        )
        return line["caller"]

    def test_each_kind_of_name(self):
        for caller, certificate in [
            ("by-dns", WEB),
            ("by-dns", CLIENTS.issue("unknown.example.org", "old.example.org")),
            ("by-dns", Authority("intermediate", CLIENTS).issue("web.example.org")),
            ("by-uri", CLIENTS.issue(SPIFFE, subject="/")),
            ("by-email", CLIENTS.issue("ana@example.org")),
            ("by-common-name", CLIENTS.issue(subject="/CN=Batch jobs")),
        ]:
            for version in ["1.1", "2"]:
                with self.subTest(caller=caller, version=version):
                    self.assertEqual(self.caller_of(self.post(certificate, "", version)), caller)

    def test_it_holds_on_every_route(self):
        message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "hello"}]}
        for version in ["1.1", "2"]:
            owner = client_for(self.gateway, version, certificate=WEB, key="")
            stranger = client_for(self.gateway, version, key="")
            task = owner.post(CHAT, json=chat("hello"), headers={"prefer": "respond-async"})
            location = task.headers["location"]
            for path, body in [
                (CHAT, chat("hello", stream=True)),
                ("/v1/route", chat("hello")),
                ("/v1/models", None),
                ("/v1/usage", None),
                ("/v1/tasks", None),
                (location, None),
                (f"{location}/events", None),
                ("/a2a/echo", rpc("SendMessage", {"message": message})),
                (
                    "/mcp/echo",
                    rpc("tools/call", {"name": "ask", "arguments": {"message": "hello"}}),
                ),
            ]:
                with self.subTest(version=version, path=path):
                    accept = {"accept": "application/json, text/event-stream"}
                    reply, refusal = (
                        client.request("POST" if body else "GET", path, json=body, headers=accept)
                        for client in [owner, stranger]
                    )
                    self.assertEqual((reply.status_code, refusal.status_code), (200, 401))
                    self.assertEqual(self.logged_caller(reply), "by-dns")
            self.assertEqual(client_for(self.gateway, version).get(location).status_code, 404)

    def test_no_header_stands_for_a_certificate(self):
        claims = {
            "x-forwarded-client-cert": f"URI={SPIFFE}",
            "x-client-cert": SPIFFE,
            "x-usher-caller": "by-uri",
            "x-usher-certificate": SPIFFE,
        }
        for key in ["", SPIFFE]:
            reply = client_for(self.gateway, key=key).post(CHAT, json=chat("hello"), headers=claims)
            self.assert_error(reply, 401, "unauthenticated")

    def test_only_an_allowed_page_can_use_its_visitors_certificate(self):
        def post_from(origin):
            browser = client_for(self.gateway, certificate=WEB, key="")
            return browser.post(CHAT, json=chat("hello"), headers={"origin": origin})

        for origin in ["https://other.example.org", "http://localhost:3000", "null"]:
            with self.subTest(origin):
                self.assert_error(post_from(origin), 403, "forbidden")
        self.assertEqual(self.agent.calls, [])
        self.assertEqual(self.caller_of(post_from(PAGE)), "by-dns")

    def test_no_session_is_resumed(self):
        context, session = client_context(WEB), None
        for _ in range(2):
            connection = self.enterContext(closing(Http1(self.gateway.url, key="none")))
            peer = connect(self.gateway.url.replace("https", "http"))
            connection.sock = context.wrap_socket(
                peer, server_hostname="127.0.0.1", session=session
            )
            self.assertEqual(connection.call("/v1/models")[0], 200)
            self.assertFalse(connection.sock.session_reused)
            session = connection.sock.session

    def test_new_authorities_hold_for_new_connections(self):
        gateway = self.new_gateway(self.stack, tls=MUTUAL_TLS, callers=CALLERS).start()

        def is_served(certificate):
            with suppress(httpx.TransportError):
                return (
                    client_for(gateway, certificate=certificate, key="")
                    .get("/v1/models")
                    .is_success
                )

        self.assertTrue(is_served(WEB))
        gateway.write_files({"clients.pem": FOREIGN.file.read_bytes()})
        gateway.wait_for(lambda: is_served(UNTRUSTED["foreign"]), "the new authority")
        self.assertFalse(is_served(WEB))

    def test_a_key_beside_a_certificate_is_ignored(self):
        for key in [APP_KEY, "anything"]:
            with self.subTest(key):
                self.assertEqual(self.caller_of(self.post(WEB, key)), "by-dns")

    def test_the_callers_budget_holds(self):
        self.assert_error(self.post(CLIENTS.issue("broke.example.org")), 402, "budget_exceeded")

    def test_without_a_known_name_a_key_is_needed(self):
        for case, certificate in [
            ("no certificate", None),
            ("unknown", CLIENTS.issue("unknown.example.org")),
            ("wildcard", CLIENTS.issue("*.example.org")),
            ("longer", CLIENTS.issue(f"{SPIFFE}/other", subject="/")),
            ("a caller's own name", CLIENTS.issue(subject="/CN=app")),
        ]:
            with self.subTest(case):
                self.assert_error(self.post(certificate), 401, "unauthenticated")
                self.assertEqual(self.caller_of(self.post(certificate, APP_KEY)), "app")

    def test_an_untrusted_certificate_fails_the_handshake(self):
        for case, certificate in UNTRUSTED.items():
            with self.subTest(case), self.assertRaises(httpx.TransportError):
                self.post(certificate, APP_KEY)
        self.assertEqual(self.agent.calls, [])

    def test_removing_a_name_holds_for_open_connections(self):
        certificate = CLIENTS.issue("leaver.example.org")
        watcher, *clients = (
            client_for(self.gateway, version, certificate=certificate, key="")
            for version in ["1.1", "1.1", "2"]
        )
        before = [client.get("/v1/models").raise_for_status() for client in clients]
        self.gateway.edit(callers=CALLERS | {"leaver": {"certificate": "other.example.org"}})
        self.gateway.wait_for(lambda: watcher.get("/v1/models").status_code == 401, "the edit")
        for client, earlier in zip(clients, before, strict=True):
            reply = client.post(CHAT, json=chat("hello"))
            self.assert_error(reply, 401, "unauthenticated")
            self.assertIs(reply.extensions["network_stream"], earlier.extensions["network_stream"])

    def test_an_operator_needs_a_certificate_and_a_key(self):
        def session(**credentials):
            return client_for(self.gateway, "2", admin=True, **credentials).get("/api/session")

        self.assertEqual(session(certificate=WEB).status_code, 200)
        self.assert_error(session(certificate=WEB, key=""), 401, "unauthenticated")
        for case, certificate in (UNTRUSTED | {"none": None}).items():
            with self.subTest(case), self.assertRaises(httpx.TransportError):
                session(certificate=certificate)

    def test_two_callers_cannot_share_a_name(self):
        callers = {name: {"certificate": SPIFFE} for name in ["one", "two"]}
        result = self.new_gateway(self.stack, tls=MUTUAL_TLS, callers=callers).command("check")
        self.assertEqual(result.returncode, 1, result.stdout)
        self.assertIn("certificate", result.stderr)
