"""Real stores, a pooler and Sentinels on loopback. Each stops when the given ExitStack closes."""

import os
import pwd
import shutil
import signal
import subprocess
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

from .processes import reserve_port, temporary_folder
from .waiting import eventually

# That of the role `guarded`. The role `usher` needs none, and `certified` needs a certificate.
PASSWORD = "correct-horse-7f3a91"
ROLES = f"""CREATE ROLE guarded LOGIN PASSWORD '{PASSWORD}'
CREATE ROLE certified LOGIN
CREATE ROLE usher LOGIN CREATEDB IN ROLE guarded, certified
"""


def postgres_program(name):
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().with_name(name)
    versions = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max(versions, key=lambda path: float(path.parts[-3])).with_name(name)


def sql(url, statement):
    command = [postgres_program("psql"), "-XqAt", "-v", "ON_ERROR_STOP=1", "-c", statement, url]
    return subprocess.check_output(command, text=True).strip()


def dump(url):
    """All that a database holds, with bytes that are text shown as text."""
    environment = os.environ | {"PGOPTIONS": "-c bytea_output=escape"}
    text = subprocess.check_output([postgres_program("pg_dump"), url], env=environment, text=True)
    # Each dump has a random key on these lines.
    lines = text.splitlines()
    return "\n".join(line for line in lines if not line.startswith(("\\restrict", "\\unrestrict")))


def new_database(server=None, owner="usher"):
    """The URL of an empty database, by default on the server that all the tests share."""
    server = server or os.environ["USHER_TEST_POSTGRES"]
    name = f"usher_{uuid4().hex}"
    sql(server, f"CREATE DATABASE {name} OWNER {owner}")
    return f"{server.rpartition('/')[0]}/{name}"


class Server:
    STOP = signal.SIGKILL

    def __init__(self, stack):
        self.folder = temporary_folder(stack)
        self.port = reserve_port(stack)
        self.process = None
        stack.callback(self.stop)

    def launch(self, command, ready, **options):
        log = self.folder / "log"
        with log.open("w") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output, **options)

        def is_ready():
            if self.process.poll() is not None:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
            return ready in log.read_text()

        eventually(is_ready, f"{command[0]} to start")

    def stop(self):
        """Stops it as a crash would."""
        if self.process:
            self.process.send_signal(self.STOP)
            self.process.wait()


class Postgres(Server):
    # Unlike SIGKILL, this takes its children along and frees its shared memory.
    STOP = signal.SIGQUIT

    def __init__(self, stack, tls=None):
        """With `tls`, an Authority, it takes only encrypted connections."""
        super().__init__(stack)
        self.url = f"postgres://usher@127.0.0.1:{self.port}/postgres"
        self.data = self.folder / "data"
        self.options = {"cwd": self.folder, "env": os.environ | {"PGDATA": str(self.data)}}
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self.options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self.hand_over(self.folder)
        self.prepare("initdb", "--no-sync", "--locale=C", "-EUTF8", "-Upostgres", "-Areject")

        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 400,
            "password_encryption": "scram-sha-256",
            "fsync": "off",
        }
        methods = {"usher": "trust", "guarded": "scram-sha-256"}
        if tls:
            own = tls.issue("127.0.0.1", subject="/CN=postgres")
            files = {
                "ssl_cert_file": own.file,
                "ssl_key_file": own.key_file,
                "ssl_ca_file": tls.file,
            }
            for setting, file in files.items():
                settings[setting] = shutil.copy(file, self.data)
                self.hand_over(settings[setting])
            settings["ssl"], methods["certified"] = "on", "cert"
        with (self.data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())
        kind = "hostssl" if tls else "host"
        rules = (f"{kind} all {role} 127.0.0.1/32 {method}\n" for role, method in methods.items())
        (self.data / "pg_hba.conf").write_text("".join(rules))
        self.prepare("postgres", "--single", "postgres", input=ROLES)
        self.start()

    def hand_over(self, path):
        os.chown(path, self.options.get("user", -1), self.options.get("group", -1))

    def prepare(self, program, *arguments, **options):
        command = [postgres_program(program), *arguments]
        done = subprocess.run(command, capture_output=True, text=True, **self.options, **options)
        if done.returncode != 0:
            raise RuntimeError(f"{program} failed:\n{done.stderr}")

    def start(self):
        command = [postgres_program("postgres")]
        self.launch(command, "ready to accept connections", **self.options)


class PgBouncer(Server):
    """In transaction mode, with so few server connections that each serves many clients."""

    def __init__(self, stack, postgres_url):
        super().__init__(stack)
        self.url = f"postgres://usher@127.0.0.1:{self.port}/postgres"
        (self.folder / "users").write_text('"usher" ""\n')
        (self.folder / "settings.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={urlsplit(postgres_url).port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 6\nserver_round_robin = 1\n"
        )
        # It refuses to run as root.
        self.folder.chmod(0o755)
        user = {"user": "nobody"} if os.geteuid() == 0 else {}
        program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
        self.launch([program, "settings.ini"], "process up", cwd=self.folder, **user)


class Sentinel(Server):
    """Watches `master` under the name `rates`, and decides alone that it has failed."""

    def __init__(self, stack, master, password):
        super().__init__(stack)
        (self.folder / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {self.port}\nrequirepass {password}\n"
            f"sentinel monitor rates 127.0.0.1 {master.port} 1\n"
            f"sentinel auth-pass rates {master.settings['requirepass']}\n"
            "sentinel down-after-milliseconds rates 1000\nsentinel failover-timeout rates 5000\n"
        )
        self.launch(["redis-server", "sentinel.conf", "--sentinel"], "+slave", cwd=self.folder)


class Redis(Server):
    def __init__(self, stack, tls=None, password=None, master=None):
        """With `tls`, an Authority, it takes only clients with a certificate from that."""
        super().__init__(stack)
        self.url = f"{'rediss' if tls else 'redis'}://127.0.0.1:{self.port}"
        self.settings = {"bind": "127.0.0.1", "port": self.port, "save": ""}
        self.settings["repl-diskless-sync-delay"] = 0
        if password:
            self.settings["requirepass"] = password
        if master:
            self.settings |= {"replicaof": f"127.0.0.1 {master.port}", "masterauth": password}
        if tls:
            own = tls.issue("127.0.0.1", subject="/CN=redis")
            self.settings |= {
                "port": 0,
                "tls-port": self.port,
                "tls-cert-file": own.file,
                "tls-key-file": own.key_file,
                "tls-ca-cert-file": tls.file,
            }
        self.start()

    def start(self):
        flags = [
            word for name, value in self.settings.items() for word in (f"--{name}", f"{value}")
        ]
        ready = "Finished with success" if "replicaof" in self.settings else "Ready to accept"
        self.launch(["redis-server", *flags], ready, cwd=self.folder)
