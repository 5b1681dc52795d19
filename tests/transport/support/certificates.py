"""Certificates that last for one run."""

import ssl

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

SERVERS, CLIENTS, FOREIGN = trustme.CA(), trustme.CA(), trustme.CA()


def pair(name, certificate):
    """A certificate's chain and its key, by file name."""
    return {
        f"{name}.pem": b"".join(blob.bytes() for blob in certificate.cert_chain_pems),
        f"{name}.key": certificate.private_key_pem.bytes(),
    }


def der(certificate):
    return ssl.PEM_cert_to_DER_cert(certificate.cert_chain_pems[0].bytes().decode())


def issue_for_uri(uri):
    """As SPIFFE's are: no subject, and one URI."""
    return _issue([], [x509.UniformResourceIdentifier(uri)])


def issue_for_common_name(name):
    return _issue([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)], [])


def _issue(subject, alternative_names):
    """A client's certificate of a kind that trustme cannot make."""
    template = CLIENTS.issue_cert("template")
    fields = x509.load_der_x509_certificate(der(template))
    builder = x509.CertificateBuilder(
        issuer_name=fields.issuer,
        subject_name=x509.Name(subject),
        public_key=fields.public_key(),
        serial_number=fields.serial_number,
        not_valid_before=fields.not_valid_before_utc,
        not_valid_after=fields.not_valid_after_utc,
    )
    if alternative_names:
        names = x509.SubjectAlternativeName(alternative_names)
        builder = builder.add_extension(names, critical=True)
    key = serialization.load_pem_private_key(CLIENTS.private_key_pem.bytes(), None)
    signed = builder.sign(key, hashes.SHA256())
    pem = signed.public_bytes(serialization.Encoding.PEM)
    return trustme.LeafCert(template.private_key_pem.bytes(), pem, [])


# By an intermediate that no client knows, so that every test needs the whole chain to be sent.
SERVER = SERVERS.create_child_ca().issue_cert("127.0.0.1")
FILES = pair("server", SERVER) | {
    "servers.pem": SERVERS.cert_pem.bytes(),
    "clients.pem": CLIENTS.cert_pem.bytes(),
    "foreign.pem": FOREIGN.cert_pem.bytes(),
}
TLS = {"cert_file": "server.pem", "key_file": "server.key"}
MUTUAL_TLS = TLS | {"client_ca_file": "clients.pem"}


def client_context(certificate=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    SERVERS.configure_trust(context)
    if certificate:
        certificate.configure_cert(context)
    return context


def server_context(certificate=SERVER, clients=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    if clients:
        clients.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
    return context
