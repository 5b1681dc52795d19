"""A private certificate authority."""

import subprocess

from .stores import temporary_folder


class Authority:
    def __init__(self, stack, name):
        self.folder = temporary_folder(stack)
        self.file, self.key = self.make(name)

    def make(self, name, *flags):
        certificate, key = self.folder / f"{name}.pem", self.folder / f"{name}.key"
        command = ["openssl", "req", "-x509", "-days", "2", "-subj", f"/CN={name}", "-nodes"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-out", certificate, "-keyout", key, *flags]
        subprocess.run(command, check=True, capture_output=True)
        return certificate, key

    def issue(self, name):
        """A certificate and its key, for a client of that name or a server at 127.0.0.1."""
        return self.make(
            name,
            *("-CA", self.file, "-CAkey", self.key),
            *("-addext", "basicConstraints=critical,CA:FALSE"),
            *("-addext", "subjectAltName=IP:127.0.0.1"),
        )
