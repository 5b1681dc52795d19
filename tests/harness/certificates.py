"""A private certificate authority. It runs `openssl`, so that it needs no Python package."""

import ipaddress
import ssl
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from .processes import WHOLE_RUN, temporary_folder

KEYS = {"ec": ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"], "rsa": ["rsa:2048"]}
AUTHORITY = ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign,cRLSign"]
LEAF = ["basicConstraints=critical,CA:FALSE", "extendedKeyUsage=serverAuth,clientAuth"]
# Of openssl's commands, only `ca` can date a certificate in the past, and it needs all this.
SETTINGS = """
[req]
distinguished_name = names
[ca]
default_ca = authority
[authority]
database = issued
new_certs_dir = .
rand_serial = yes
unique_subject = no
default_md = sha256
default_days = 2
copy_extensions = copy
policy = names
[names]
organizationName = optional
commonName = optional
"""


@dataclass
class Certificate:
    """`file` has the certificate, and then those of any intermediate authorities."""

    file: Path
    key_file: Path

    @property
    def der(self):
        first = self.file.read_text().partition(ssl.PEM_FOOTER)[0]
        return ssl.PEM_cert_to_DER_cert(first + ssl.PEM_FOOTER)

    def files(self, name):
        """Its chain and its key, by file name."""
        return {f"{name}.pem": self.file.read_bytes(), f"{name}.key": self.key_file.read_bytes()}


class Authority:
    def __init__(self, name, parent=None):
        self.folder = temporary_folder(WHOLE_RUN)
        (self.folder / "settings").write_text(SETTINGS)
        (self.folder / "issued").touch()
        if parent:
            self.own = parent.sign(parent.request(f"/CN={name}", AUTHORITY))
        else:
            self.own = self.request(f"/CN={name}", AUTHORITY, "ec", "-x509", "-days", "2")
        self.file = self.own.file
        self.chain = self.file.read_text() if parent else ""

    def issue(self, *names, subject="/O=Usher tests", key="ec", expired=False):
        """For a client or a server. Each name is a host, an address, an email address or a URI."""
        alternatives = ",".join(map(alternative_name, names))
        # RFC 5280 wants the names marked critical if they are all that there is.
        critical = "critical," if subject == "/" else ""
        extensions = LEAF + ([f"subjectAltName={critical}{alternatives}"] if names else [])
        dates = ["-startdate", "190101000000Z", "-enddate", "200101000000Z"] if expired else []
        return self.sign(self.request(subject, extensions, key), *dates)

    def request(self, subject, extensions, key="ec", *flags):
        made = Certificate(*(self.folder / f"{uuid4()}.{kind}" for kind in ["pem", "key"]))
        added = [word for extension in extensions for word in ("-addext", extension)]
        files = ["-out", made.file, "-keyout", made.key_file]
        self.openssl(
            "req", "-nodes", "-newkey", *KEYS[key], "-subj", subject, *added, *files, *flags
        )
        return made

    def sign(self, request, *flags):
        signer = ["-cert", self.file, "-keyfile", self.own.key_file]
        signed = self.openssl("ca", "-batch", "-notext", *signer, "-in", request.file, *flags)
        request.file.write_text(signed + self.chain)
        return request

    def openssl(self, command, *arguments):
        words = ["openssl", command, "-config", "settings", *arguments]
        done = subprocess.run(words, cwd=self.folder, capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(f"openssl {command} failed:\n{done.stderr}")
        return done.stdout


def alternative_name(name):
    with suppress(ValueError):
        return f"IP:{ipaddress.ip_address(name)}"
    kind = "URI" if "://" in name else "email" if "@" in name else "DNS"
    return f"{kind}:{name}"
