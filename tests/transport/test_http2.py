"""HTTP/1.1 and HTTP/2 on both listeners, with and without TLS."""

import json
import signal
import subprocess
from contextlib import closing, suppress
from unittest.mock import patch

from h2.errors import ErrorCodes
from harness.bodies import CHAT, answer, chat
from harness.connections import GoneAway, Http2, connect
from harness.httpx_client import client_for
from harness.policy import ADMIN, ADMIN_KEY, APP_KEY
from harness.tls import TLS
from harness.transport_case import TransportCase
from harness.waiting import PATIENCE, eventually

VERSIONS = ["1.1", "2"]
LIMITS = {"max_body": "4MiB"}


class Both:
    """What holds with TLS and without."""

    def http2(self, gateway=None):
        return self.enterContext(closing(Http2((gateway or self.gateway).url)))

    def curl(self, url, key, *arguments, body=None):
        """Returns the HTTP version, the status and the body."""
        version = "--http2" if url.startswith("https") else "--http2-prior-knowledge"
        command = ["curl", "--disable", "--silent", "--show-error", "--noproxy", "*", version, url]
        command += ["--cacert", self.gateway.folder / "servers.pem", "--oauth2-bearer", key]
        command += ["--write-out", "\n%{http_version}\n%{http_code}", *arguments]
        output = subprocess.check_output(command, input=body, text=True, timeout=PATIENCE)
        body, version, status = output.rsplit("\n", 2)
        return version, int(status), body

    def test_a_whole_reply(self):
        for version in VERSIONS:
            with self.subTest(version):
                reply = client_for(self.gateway, version).post(CHAT, json=chat("hello"))
                self.assert_echo(reply, "hello")
                self.assertEqual(reply.http_version, f"HTTP/{version}")
                self.assertEqual(reply.headers["x-usher-cost-usd"], "1")

    def test_a_stream_arrives_piece_by_piece(self):
        for version in VERSIONS:
            self.agent.reset()
            request = client_for(self.gateway, version).stream(
                "POST", CHAT, json=chat("wait", stream=True)
            )
            with self.subTest(version), request as reply:
                pieces = reply.iter_text()
                first = next(pieces)
                self.agent.release_all()
                self.assertEqual(answer(first + "".join(pieces)), "echo: wait")

    def test_errors_leave_the_connection_usable(self):
        client = client_for(self.gateway, "2")
        wrong = {"authorization": "Bearer wrong"}
        self.assert_error(client.post(CHAT, json=chat("a"), headers=wrong), 401, "unauthenticated")
        self.assert_error(client.post(CHAT, content="{"), 400, "invalid_request")
        self.assert_error(client.get("/nowhere"), 404, "not_found")
        self.assertEqual(client.head("/healthz").content, b"")
        reply = client.post(CHAT, json=chat("hello"))
        self.assert_echo(reply, "hello")
        self.assertEqual(reply.extensions["stream_id"], 9)

    def test_a2a_and_mcp_callers(self):
        client = client_for(self.gateway, "2")
        message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "hello"}]}
        for path, method, params in [
            ("/a2a/echo", "SendMessage", {"message": message}),
            ("/mcp/echo", "tools/call", {"name": "ask", "arguments": {"message": "hello"}}),
        ]:
            with self.subTest(path):
                body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
                accept = {"accept": "application/json, text/event-stream"}
                self.assertIn("echo: hello", client.post(path, json=body, headers=accept).text)

    def test_three_megabytes_each_way(self):
        text = "0123456789" * 300_000
        version, status, body = self.curl(
            self.gateway.url + CHAT, APP_KEY, "--json", "@-", body=json.dumps(chat(text))
        )
        self.assertEqual((version, status), ("2", 200))
        self.assertTrue(answer(body) == f"echo: {text}")

    def test_three_megabytes_each_way_in_http1(self):
        text = "0123456789" * 300_000
        reply = client_for(self.gateway).post(CHAT, json=chat(text))
        self.assertTrue(answer(reply.text) == f"echo: {text}")

    def test_a_body_over_the_limit(self):
        large = json.dumps(chat("x" * 5_000_000))
        for length, arguments in [
            ("declared", ["--json", "@-"]),
            ("unknown", ["--request", "POST", "--upload-file", "-"]),
        ]:
            with self.subTest(length):
                _, status, body = self.curl(
                    self.gateway.url + CHAT, APP_KEY, *arguments, body=large
                )
                self.assertEqual((status, json.loads(body)["error"]["code"]), (413, "too_large"))
        self.assertEqual(self.agent.calls, [])

    def test_a_hundred_streams_at_once(self):
        connection = self.http2()
        texts = [f"wait {number}" for number in range(100)]
        numbers = [connection.send(CHAT, chat(text, stream=True)) for text in texts]
        connection.read_until(lambda: all(connection.streams[number].body for number in numbers))
        self.assertEqual(connection.h2.remote_settings.max_concurrent_streams, 100)
        self.agent.release_all()
        answers = [answer(connection.finish(number)[1]) for number in numbers]
        self.assertEqual(answers, [f"echo: {text}" for text in texts])

    def test_a_reset_cancels_only_its_own_call(self):
        connection = self.http2()
        texts = ["wait whole", "wait streamed", "wait on"]
        whole, streamed, kept = (
            connection.send(CHAT, chat(text, stream=text != "wait whole")) for text in texts
        )
        connection.read_until(lambda: connection.streams[streamed].body)
        eventually(lambda: len(self.agent.calls) == 3, "the calls")
        connection.reset(whole)
        connection.reset(streamed)
        calls = [self.agent.got(text)[0] for text in texts]
        eventually(lambda: calls[1].was_abandoned, "the stream's cancellation")
        # An answer that is not streamed is awaited for its usage.
        self.assertFalse(calls[0].was_abandoned)
        self.agent.release_all()
        self.assertEqual(answer(connection.finish(kept)[1]), "echo: wait on")

        def outcomes():
            logged = {
                line["request_id"]: line.get("outcome") for line in self.gateway.entries("request")
            }
            found = [logged.get(call.id) for call in calls]
            return all(found) and found

        self.assertEqual(eventually(outcomes, "the log"), ["aborted", "aborted", "ok"])

    def test_a_closed_connection_cancels_its_streams(self):
        connection = self.http2()
        connection.send(CHAT, chat("wait", stream=True))
        [call] = eventually(lambda: self.agent.got("wait"), "the call")
        connection.close()
        eventually(lambda: call.was_abandoned, "the cancellation")

    def test_headers_over_the_limit(self):
        for url in [self.gateway.url, self.gateway.admin_url]:
            with self.subTest(url):
                connection = self.enterContext(closing(Http2(url)))
                large = connection.send("/", more_headers={"x-padding": "a" * 70_000})
                connection.read_until(lambda stream=connection.streams[large]: stream.status)
                self.assertEqual(connection.streams[large].status, 431)

    def test_a_caller_that_stalls_is_cut_off(self):
        tls = {"tls": TLS} if "tls" in self.gateway.policy else {}
        gateway = self.new_gateway(self.stack, **tls, timeouts={"caller": "300ms"})
        url = gateway.start().url
        silent, halfway = connect(url.replace("https", "http")), connect(url, alpn=["h2"])
        halfway.sendall(b"PRI * HTTP/2.0\r\n")
        no_request = self.http2(gateway)
        no_request.flush()
        for peer in [silent, halfway, no_request.peer]:
            # A connection that stayed open would end this with a timeout.
            with peer, suppress(ConnectionError):
                while peer.recv(4096):
                    pass
        self.assert_echo(client_for(gateway, "2").post(CHAT, json=chat("hello")), "hello")

    def test_the_admin_listener(self):
        for version in VERSIONS:
            with self.subTest(version):
                client = client_for(self.gateway, version, admin=True)
                for path in ["/", "/api/usage", "/metrics"]:
                    reply = client.get(path)
                    self.assertEqual(reply.status_code, 200, path)
                    self.assertEqual(reply.http_version, f"HTTP/{version}")
        version, status, _ = self.curl(f"{self.gateway.admin_url}/api/session", ADMIN_KEY)
        self.assertEqual((version, status), ("2", 200))


class Encrypted(Both, TransportCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        admin = ADMIN | {"tls": TLS}
        cls.gateway = cls.new_gateway(cls.shared, tls=TLS, admin=admin, limits=LIMITS).start()

    def test_the_card_has_an_https_address(self):
        card = client_for(self.gateway).get("/.well-known/agent-card.json").json()
        self.assertEqual(card["url"], f"{self.gateway.url}/a2a")


class Plain(Both, TransportCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.gateway = cls.new_gateway(cls.shared, admin=ADMIN, limits=LIMITS).start()

    def test_streams_count_towards_max_connections(self):
        gateway = self.new_gateway(self.stack, limits={"max_connections": 4}).start()
        connection = self.http2(gateway)
        numbers = [connection.send(CHAT, chat("wait", stream=True)) for _ in range(10)]
        streams = [connection.streams[number] for number in numbers]
        connection.read_until(lambda: all(stream.status for stream in streams))
        self.assertLessEqual(len(self.agent.calls), 4)
        self.assertEqual({stream.status for stream in streams}, {200, 503})
        self.agent.release_all()
        for number in numbers:
            connection.finish(number)
        eventually(lambda: connection.call(CHAT, chat("hello"))[0] == 200, "room")

    def test_a_flood_of_resets_ends_its_connection_alone(self):
        for url in [self.gateway.url, self.gateway.admin_url]:
            flood = self.enterContext(closing(Http2(url)))
            with self.subTest(url):
                # Held back, so that they arrive faster than they can be taken.
                with patch.object(flood, "flush"):
                    for _ in range(500):
                        flood.reset(flood.send("/healthz"))
                with self.assertRaises(GoneAway) as raised:
                    flood.read_until(lambda: False)
                self.assertEqual(raised.exception.code, ErrorCodes.ENHANCE_YOUR_CALM)
        self.assertEqual(self.http2().call(CHAT, chat("hello"))[0], 200)

    def test_a_connection_with_one_request_counts_once(self):
        gateway = self.new_gateway(self.stack, limits={"max_connections": 1}).start()
        first = self.http2(gateway)
        number = first.send(CHAT, chat("wait", stream=True))
        first.read_until(lambda: first.streams[number].body)
        second = self.http2(gateway)
        self.assertEqual(second.call(CHAT, chat("hello"))[0], 503)
        second.read_until(lambda: second.h2.last_stream is not None)
        self.agent.release_all()
        first.finish(number)
        # Once it is idle, it gives way.
        eventually(lambda: self.http2(gateway).call(CHAT, chat("hello"))[0] == 200, "room")

    def test_a_drain_finishes_streams_and_waits_for_no_idle_connection(self):
        gateway = self.new_gateway(self.stack, admin=ADMIN, timeouts={"drain": "1h"}).start()
        idle, busy = self.http2(gateway), self.http2(gateway)
        self.enterContext(closing(Http2(gateway.admin_url))).call("/")
        idle.call("/healthz")
        number = busy.send(CHAT, chat("wait", stream=True))
        busy.read_until(lambda: busy.streams[number].body)
        gateway.process.send_signal(signal.SIGTERM)
        busy.read_until(lambda: busy.h2.last_stream is not None)
        self.agent.release_all()
        self.assertEqual(answer(busy.finish(number)[1]), "echo: wait")
        gateway.process.wait()
