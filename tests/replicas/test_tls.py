"""TLS to both stores, with a private authority."""

import shutil
from urllib.parse import urlencode

from harness.certificates import Authority
from harness.policy import callers, room_for
from harness.replica_case import ReplicaCase
from harness.stores import Postgres, Redis, new_database
from harness.waiting import becomes

POLICY = {"callers": callers(app=room_for(5) | {"rate": {"requests": "100/day"}})}


class Tls(ReplicaCase):
    @classmethod
    def setUpClass(cls):
        """Neither server takes a connection in the clear."""
        super().setUpClass()
        ours, theirs = Authority("ours"), Authority("theirs")
        cls.files = ours.issue(subject="/CN=certified").files("certified")
        cls.files |= {"ours.pem": ours.file.read_bytes(), "theirs.pem": theirs.file.read_bytes()}
        cls.postgres, cls.redis = Postgres(cls.shared, tls=ours), Redis(cls.shared, tls=ours)

    def replica(self, role="usher", host="127.0.0.1", redis_ca=None, **query):
        storage = new_database(self.postgres.url, owner=role)
        storage = storage.replace("usher@127.0.0.1", f"{role}@{host}")
        own = {"storage": f"{storage}?{urlencode(query)}".removesuffix("?")}
        if redis_ca:
            client = "ssl_certfile=certified.pem&ssl_keyfile=certified.key"
            own["redis"] = f"{self.redis.url}?ssl_ca_certs={redis_ca}&{client}"
        replica = self.new_replica(POLICY, **own)
        replica.write_files(self.files)
        self.addCleanup(replica.kill)
        return replica

    def check_serves(self, replica):
        replica.start().chat("app").expect(200)
        becomes(lambda: replica.outcomes("app"), ["ok"])

    def test_both_stores_are_verified_and_shown_a_client_certificate(self):
        client = {"role": "certified", "sslcert": "certified.pem", "sslkey": "certified.key"}
        verified = {"sslmode": "verify-full", "sslrootcert": "ours.pem", "redis_ca": "ours.pem"}
        self.check_serves(replica := self.replica(**client, **verified))
        replica.wait_until(store="up", redis="up")

    def test_prefer_and_require_only_encrypt(self):
        self.check_serves(self.replica())
        self.check_serves(self.replica(sslmode="require"))

    def test_a_postgres_that_cannot_be_verified_is_refused(self):
        for options in (
            {"sslmode": "verify-full", "sslrootcert": "theirs.pem"},
            {"sslmode": "require", "sslrootcert": "theirs.pem"},
            {"sslrootcert": "theirs.pem"},
            {"sslmode": "verify-full"},
            # Its certificate has only the address.
            {"sslmode": "verify-ca", "sslrootcert": "ours.pem", "host": "localhost"},
        ):
            with self.subTest(**options):
                self.assertIn("certificate", self.replica(**options).fail_to_start())

    def test_a_postgres_without_tls_is_refused_when_it_is_required(self):
        replica = self.new_replica(POLICY, storage=f"{new_database()}?sslmode=require")
        self.assertRegex(replica.fail_to_start(), "TLS|SSL")

    def test_a_missing_file_is_named(self):
        self.assertIn("absent.pem", self.replica(sslrootcert="absent.pem").fail_to_start())

    def test_a_redis_that_cannot_be_verified_is_not_used_until_the_file_is_put_right(self):
        replica = self.replica(redis_ca="theirs.pem").start()
        replica.wait_until(store="up", redis="down")
        self.assertIn("certificate", "\n".join(replica.complaints()))
        shutil.copy(replica.folder / "ours.pem", replica.folder / "theirs.pem")
        replica.wait_until(redis="up")
