//! Says why TLS with an agent failed.

use std::error::Error;
use std::iter::successors;

use usher_protocol::AgentError;

const REFUSED: &str = "it did not accept Usher's certificate";

/// rustls's words for a fault, and Usher's. pingora keeps nothing of a handshake's error but its
/// text, which cannot be shown to callers as it is, since it names the agent's host.
const FAULTS: [(&str, &str); 14] = [
    ("peer certificate: UnknownIssuer", "its certificate is not from a trusted authority"),
    ("peer certificate: certificate not valid for name", "its certificate is for another name"),
    ("peer certificate: certificate expired", "its certificate has expired"),
    ("CaUsedAsEndEntity", "its certificate is an authority's, and not a server's"),
    ("invalid peer certificate", "its certificate is not valid"),
    ("alert: CertificateRequired", "it requires a client certificate"),
    ("alert: CertificateExpired", "Usher's certificate has expired"),
    ("alert: CertificateRevoked", REFUSED),
    ("alert: CertificateUnknown", REFUSED),
    ("alert: BadCertificate", REFUSED),
    ("alert: UnsupportedCertificate", REFUSED),
    ("alert: UnknownCA", REFUSED),
    ("alert: AccessDenied", REFUSED),
    ("alert: DecryptError", REFUSED),
];

/// The fault with a certificate that caused `error`, if one did.
///
/// In TLS 1.3, a server refuses a client's certificate after the client has finished its handshake.
/// That shows as a failure to read the answer, although the request was never read.
pub(crate) fn certificate_fault(error: &(dyn Error + 'static)) -> Option<AgentError> {
    let (_, cause) = successors(Some(error), |&error| error.source()).find_map(|error| {
        let text = error.to_string();
        FAULTS.iter().find(|(words, _)| text.contains(words))
    })?;
    Some(AgentError::Unreachable(format!("the TLS handshake failed: {cause}")))
}
