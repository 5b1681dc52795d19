"""What a browser needs before it lets a page of another origin call the gateway."""

from harness.bodies import CHAT, answer, chat
from harness.httpx_client import client_for
from harness.policy import ADMIN, APP_KEY
from harness.transport_case import TransportCase

PAGE = "https://app.example.org"
ASKED = {"authorization", "content-type", "idempotency-key", "mcp-session-id", "x-stainless-os"}


def listed(reply, header):
    return {item.lower() for item in reply.headers.get_list(header, split_commas=True)}


def cors_headers(reply):
    return [name for name in reply.headers if name.startswith("access-control-")]


def preflight(client, path=CHAT, method="POST", origin=PAGE):
    headers = {
        "origin": origin,
        "access-control-request-method": method,
        "access-control-request-headers": ",".join(sorted(ASKED)),
    }
    return client.options(path, headers=headers)


class Cors(TransportCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        callers = {
            "app": {"key": APP_KEY, "rate": {"requests": "600/min"}},
            "slow": {"key": "slow", "rate": {"requests": "1/hour"}},
        }
        cls.gateway = cls.new_gateway(
            cls.shared, admin=ADMIN, callers=callers, allowed_origins=[PAGE]
        ).start()

    def page(self, version="1.1", origin=PAGE, **options):
        client = client_for(self.gateway, version, **options)
        client.headers["origin"] = origin
        return client

    def assert_readable(self, reply, *expected):
        self.assertEqual(reply.headers.get_list("access-control-allow-origin"), [PAGE])
        self.assertNotIn("access-control-allow-credentials", reply.headers)
        self.assertIn("origin", listed(reply, "vary"))
        ours = ("x-usher-", "x-ratelimit-", "mcp-", "retry-after", "www-authenticate", "location")
        sent = {name for name in reply.headers if name.startswith(ours)}
        self.assertLessEqual(set(expected), sent)
        # A wildcard holds for requests without cookies.
        if (exposed := listed(reply, "access-control-expose-headers")) != {"*"}:
            self.assertLessEqual(sent, exposed)

    def test_it_is_off_until_an_origin_is_listed(self):
        gateway = self.new_gateway(self.stack).start()
        client = client_for(gateway)
        reply = client.post(CHAT, json=chat("hello"), headers={"origin": PAGE})
        self.assertEqual(cors_headers(reply) + cors_headers(preflight(client)), [])
        gateway.edit(allowed_origins=[PAGE])
        gateway.wait_for(lambda: cors_headers(preflight(client)), "the edit")

    def test_a_preflight_needs_no_key(self):
        for version in ["1.1", "2"]:
            client = client_for(self.gateway, version, key="")
            for method, path in [
                ("POST", CHAT),
                ("GET", "/v1/models"),
                ("DELETE", "/v1/tasks/some-id"),
                ("POST", "/a2a"),
                ("DELETE", "/mcp"),
            ]:
                with self.subTest(version=version, path=path):
                    reply = preflight(client, path, method)
                    self.assertTrue(reply.is_success, reply)
                    self.assertEqual(reply.headers["access-control-allow-origin"], PAGE)
                    self.assertIn(method.lower(), listed(reply, "access-control-allow-methods"))
                    self.assertLessEqual(ASKED, listed(reply, "access-control-allow-headers"))

    def test_whole_and_streamed_replies(self):
        for version in ["1.1", "2"]:
            for stream in [False, True]:
                with self.subTest(version=version, stream=stream):
                    reply = self.page(version).post(CHAT, json=chat("hello", stream=stream))
                    self.assertEqual(answer(reply.text), "echo: hello")
                    self.assert_readable(reply, "x-usher-agent", "x-ratelimit-remaining-requests")

    def test_errors(self):
        self.page(key="slow").post(CHAT, json=chat("hello"))
        for status, reply in [
            (400, self.page().post(CHAT, content="{")),
            (401, self.page(key="").post(CHAT, json=chat("hello"))),
            (401, self.page(key="").post("/mcp", json={})),
            (404, self.page().get("/nowhere")),
            (405, self.page().get(CHAT)),
            (429, self.page(key="slow").post(CHAT, json=chat("hello"))),
        ]:
            with self.subTest(status=status, path=reply.url.path):
                self.assertEqual(reply.status_code, status)
                self.assert_readable(reply)

    def test_other_routes(self):
        page = self.page()
        client = {"name": "page", "version": "1"}
        params = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        body = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
        accept = {"accept": "application/json, text/event-stream"}
        self.assert_readable(page.post("/mcp", json=body, headers=accept), "mcp-session-id")
        self.assert_readable(page.get("/.well-known/agent-card.json"))
        task = page.post(CHAT, json=chat("hello"), headers={"prefer": "respond-async"})
        self.assert_readable(task, "location")
        self.assert_readable(page.get(f"{task.headers['location']}/events"))

    def test_a_repeat_is_for_the_origin_that_asks(self):
        def send(client):
            return client.post(CHAT, json=chat("hello"), headers={"idempotency-key": "once"})

        self.assert_readable(send(self.page()))
        self.assert_readable(send(self.page()), "x-usher-repeat")
        self.assertEqual(cors_headers(send(client_for(self.gateway))), [])

    def test_no_other_origin_is_allowed(self):
        for origin in [f"{PAGE}.example.net", f"{PAGE}:8443", "http://app.example.org", "null"]:
            with self.subTest(origin):
                page = self.page(origin=origin)
                self.assertEqual(cors_headers(preflight(page, origin=origin)), [])
                self.assertEqual(cors_headers(page.get("/v1/models")), [])

    def test_a_public_url_alone_does_not_turn_it_on(self):
        client = client_for(self.new_gateway(self.stack, public_url=PAGE).start())
        self.assertEqual(cors_headers(preflight(client)), [])

    def test_a_cache_is_told_that_the_card_depends_on_the_origin(self):
        card = client_for(self.gateway).get("/.well-known/agent-card.json")
        self.assertEqual(listed(card, "vary"), {"a2a-version", "origin"})

    def test_the_admin_listener_allows_none(self):
        page = self.page(admin=True)
        self.assertEqual(cors_headers(preflight(page, "/api/usage", "GET")), [])
        self.assertEqual(cors_headers(page.get("/api/usage")), [])
