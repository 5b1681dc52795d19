"""What becomes of the connections that the old process has in an upgrade."""

from contextlib import closing

from harness.bodies import CHAT, answer, chat
from harness.connections import Http1, Http2, connect
from harness.policy import ADMIN, ADMIN_KEY, APP_KEY
from harness.tls import TLS, client_context
from harness.transport_case import TransportCase


class Both:
    """What holds with TLS and without."""

    def setUp(self):
        super().setUp()
        tls = {"tls": TLS} if self.has_tls else {}
        self.gateway = self.new_gateway(self.stack, **tls, admin=ADMIN | tls).start()
        self.listeners = [
            (self.gateway.url, APP_KEY, "/v1/models"),
            (self.gateway.admin_url, ADMIN_KEY, "/api/session"),
        ]

    def open(self, kind, url, key=APP_KEY):
        return self.enterContext(closing(kind(url, key)))

    def upgrade(self):
        """Returns the old process once both of its listeners have said GOAWAY."""
        watchers = [self.open(Http2, url, key) for url, key, _ in self.listeners]
        # Connections are accepted in order, so these answers show that all earlier ones were.
        for watcher, (*_, path) in zip(watchers, self.listeners, strict=True):
            self.assertEqual(watcher.call(path)[0], 200)
        old = self.gateway.upgrade()
        for watcher in watchers:
            watcher.read_until(lambda h2=watcher.h2: h2.last_stream is not None)
            watcher.close()
        return old

    def assert_last_answer(self, connection, path):
        self.assertEqual(connection.call(path)[0], 200)
        self.assertIsNone(connection.sock, "the reply did not say `Connection: close`")

    def test_an_idle_connection_gets_one_more_answer(self):
        idle = {path: self.open(Http1, url, key) for url, key, path in self.listeners}
        for path, connection in idle.items():
            connection.call(path)
            self.assertIsNotNone(connection.sock)
        old = self.upgrade()
        for path, connection in idle.items():
            self.assert_last_answer(connection, path)
        old.wait()

    def test_a_connection_that_has_sent_nothing_is_served(self):
        silent = [connect(url.replace("https", "http")) for url, *_ in self.listeners]
        old = self.upgrade()
        for peer, (url, key, path) in zip(silent, self.listeners, strict=True):
            connection = self.open(Http1, url, key)
            connection.sock = (
                client_context().wrap_socket(peer, server_hostname="127.0.0.1")
                if self.has_tls
                else peer
            )
            self.assert_last_answer(connection, path)
        old.wait()

    def test_http2_finishes_its_calls_and_takes_one_that_crossed_the_goaway(self):
        busy, late = (self.open(Http2, self.gateway.url) for _ in range(2))
        number = busy.send(CHAT, chat("wait", stream=True))
        busy.read_until(lambda: busy.streams[number].body)
        late.call("/healthz")
        old = self.upgrade()
        crossed = late.send(CHAT, chat("late"))
        self.assertEqual(answer(late.finish(crossed)[1]), "echo: late")
        busy.read_until(lambda: busy.h2.last_stream is not None)
        self.agent.release_all()
        self.assertEqual(answer(busy.finish(number)[1]), "echo: wait")
        for connection in [busy, late]:
            connection.close()
        old.wait()


class Encrypted(Both, TransportCase):
    has_tls = True


class Plain(Both, TransportCase):
    has_tls = False
