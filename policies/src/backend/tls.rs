//! Certificates and keys in PEM form, and what one agent is called with.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore};
use x509_parser::parse_x509_certificate;

/// A certificate with its intermediates, and its private key.
pub type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

/// The cryptography behind all of Usher's TLS.
pub fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring builds with a C compiler alone, and pingora uses it too")]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The certificates in a file's text. An error is the cause.
pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let found = CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes());
    let found: Vec<_> =
        found.collect::<Result<_, _>>().map_err(|_| "its PEM form is damaged or cut short")?;
    if found.is_empty() {
        return Err("it has no certificate in PEM form".to_owned());
    }
    // pingora panics on one that it cannot parse.
    match found.iter().position(|one| parse_x509_certificate(one).is_err()) {
        Some(index) => Err(format!("its certificate number {} is not valid X.509", index + 1)),
        None => Ok(found),
    }
}

/// `chain` with the key in a file's text, which must be its own. An error is the cause.
pub fn identity(chain: Vec<CertificateDer<'static>>, key_pem: &str) -> Result<Identity, String> {
    let key = PrivateKeyDer::from_pem_slice(key_pem.trim_start_matches('\u{feff}').as_bytes());
    let key = key.map_err(|_| "it has no private key in PEM form, or one with a passphrase")?;
    match CertifiedKey::from_der(chain.clone(), key.clone_key(), &provider()) {
        Ok(_) => Ok((chain, key)),
        Err(rustls::Error::InconsistentKeys(_)) => {
            Err("this key does not match the certificate".into())
        }
        Err(error) => Err(format!("this key or its certificate cannot be used: {error}")),
    }
}

/// These as the only authorities, or else the system's. An error is the cause.
pub fn authorities(own: Option<&[CertificateDer<'static>]>) -> Result<RootCertStore, String> {
    let mut store = RootCertStore::empty();
    let system = || rustls_native_certs::load_native_certs().certs;
    store.add_parsable_certificates(own.map_or_else(system, <[_]>::to_vec));
    Some(store).filter(|store| !store.is_empty()).ok_or("found no authority to trust".to_owned())
}

/// Whom to trust for one agent, and what to show it.
pub struct ClientTls {
    /// The only authorities to trust, unless the system's are.
    pub authorities: Option<Vec<CertificateDer<'static>>>,
    /// The client certificate.
    pub identity: Option<Identity>,
    /// The same for the same certificates.
    pub id: u64,
}

impl ClientTls {
    /// From what [`certificates`] and [`identity`] gave.
    pub fn new(
        authorities: Option<Vec<CertificateDer<'static>>>,
        identity: Option<Identity>,
    ) -> Self {
        let mut hasher = DefaultHasher::new();
        (&authorities, identity.as_ref().map(|(chain, _)| chain)).hash(&mut hasher);
        Self { authorities, identity, id: hasher.finish() }
    }

    /// The same as rustls takes it. An error is the cause.
    pub fn config(&self) -> Result<ClientConfig, String> {
        let builder =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder
            .map_err(|error| error.to_string())?
            .with_root_certificates(authorities(self.authorities.as_deref())?);
        let Some((chain, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        builder
            .with_client_auth_cert(chain.clone(), key.clone_key())
            .map_err(|error| error.to_string())
    }
}

impl fmt::Debug for ClientTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClientTls(..)")
    }
}
