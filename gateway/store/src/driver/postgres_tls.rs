//! TLS to PostgreSQL, with libpq's options.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use usher_policies::StoreUrl;
use usher_policies::backend::tls;

pub(super) struct Tls {
    pub(super) mode: SslMode,
    verifies: bool,
    authorities: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    pub(super) fn new(url: &StoreUrl, options: [Option<String>; 4]) -> Result<Self> {
        let [mode, authorities, certificate, key] = options;
        let (mode, verifies) = match mode.as_deref().unwrap_or("prefer") {
            "disable" => (SslMode::Disable, false),
            "allow" | "prefer" => (SslMode::Prefer, false),
            "require" => (SslMode::Require, false),
            "verify-ca" | "verify-full" => (SslMode::Require, true),
            _ => bail!("`sslmode` is one of disable, prefer, require, verify-ca and verify-full"),
        };
        let identity = match (certificate, key) {
            (Some(certificate), Some(key)) => Some((url.file(&certificate), url.file(&key))),
            (None, None) => None,
            _ => bail!("give both `sslcert` and `sslkey`"),
        };
        let verifies = verifies || authorities.is_some();
        Ok(Self {
            // Verifying would be pointless if a server could decline TLS.
            mode: if verifies && mode == SslMode::Prefer { SslMode::Require } else { mode },
            verifies,
            authorities: authorities.filter(|name| name != "system").map(|name| url.file(&name)),
            identity,
        })
    }

    /// This blocks.
    pub(super) fn connector(&self) -> Result<MakeRustlsConnect> {
        let builder = ClientConfig::builder_with_provider(tls::provider());
        let builder = builder.with_safe_default_protocol_versions()?;
        let builder = if self.verifies {
            let own = self.authorities.as_ref().map(|path| read(path, tls::certificates));
            let roots = tls::authorities(own.transpose()?.as_deref());
            builder.with_root_certificates(roots.map_err(anyhow::Error::msg)?)
        } else {
            let anyone = AnyServer(builder.crypto_provider().signature_verification_algorithms);
            builder.dangerous().with_custom_certificate_verifier(Arc::new(anyone))
        };
        let mut config = match &self.identity {
            Some((certificate, key)) => {
                let chain = read(certificate, tls::certificates)?;
                let (chain, key) = read(key, |pem| tls::identity(chain, pem))?;
                builder.with_client_auth_cert(chain, key).context("`sslkey` cannot be used")?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T> {
    let text = std::fs::read_to_string(path).map_err(|error| error.to_string());
    text.and_then(|text| parse(&text)).map_err(|cause| anyhow!("{}: {cause}", path.display()))
}

/// What `prefer` and `require` mean: encryption, with no check of who is at the other end.
#[derive(Debug)]
struct AnyServer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
