"""The authorities of one run, and the settings of gateways, clients and agents that trust them."""

import ssl

from .certificates import Authority

SERVERS, CLIENTS, FOREIGN = map(Authority, ["servers", "clients", "foreign"])
# By an intermediate that no client knows, so that every test needs the whole chain to be sent.
SERVER = Authority("intermediate", SERVERS).issue("127.0.0.1")
FILES = SERVER.files("server") | {
    "servers.pem": SERVERS.file.read_bytes(),
    "clients.pem": CLIENTS.file.read_bytes(),
    "foreign.pem": FOREIGN.file.read_bytes(),
}
TLS = {"cert_file": "server.pem", "key_file": "server.key"}
MUTUAL_TLS = TLS | {"client_ca_file": "clients.pem"}


def client_context(certificate=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(SERVERS.file)
    if certificate:
        context.load_cert_chain(certificate.file, certificate.key_file)
    return context


def server_context(certificate=SERVER, clients=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate.file, certificate.key_file)
    if clients:
        context.load_verify_locations(clients.file)
        context.verify_mode = ssl.CERT_REQUIRED
    return context
