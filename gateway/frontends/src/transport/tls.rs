//! A listener's certificates, which follow their files.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use arc_swap::ArcSwap;
use pingora_core::listeners::tls::Acceptor;
use rustls::ServerConfig;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use tokio::task::spawn_blocking;
use usher_policies::backend::tls::{authorities, certificates, identity, provider};
use usher_policies::{Inputs, ListenerTls, ProcessSettings};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Many times a bundle of every public authority.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// The TLS of each listener that has it.
pub struct Listeners {
    pub edge: Option<Tls>,
    pub admin: Option<Tls>,
}

impl Listeners {
    pub fn load(process: &ProcessSettings) -> anyhow::Result<Self> {
        let load = |files: &Option<ListenerTls>, section, needs_certificate| {
            let source = files.clone().map(|files| Source { files, section, needs_certificate });
            source.map(Tls::load).transpose()
        };
        Ok(Self {
            edge: load(&process.tls, "tls", false)?,
            admin: load(&process.admin_tls, "admin.tls", true)?,
        })
    }
}

#[derive(Clone)]
pub struct Tls {
    source: Arc<Source>,
    loaded: Arc<ArcSwap<Loaded>>,
}

struct Loaded {
    acceptor: Arc<Acceptor>,
    inputs: Inputs,
}

impl Tls {
    fn load(source: Source) -> anyhow::Result<Self> {
        let loaded = Arc::new(ArcSwap::from_pointee(source.load()?));
        Ok(Self { source: Arc::new(source), loaded })
    }

    pub(super) fn acceptor(&self) -> Arc<Acceptor> {
        Arc::clone(&self.loaded.load().acceptor)
    }

    /// Runs `listening`, and meanwhile keeps the certificates up with their files.
    pub async fn renew_during(tls: Option<&Self>, listening: impl Future<Output = ()>) {
        let Some(tls) = tls else { return listening.await };
        tokio::select! {
            () = listening => {}
            () = tls.keep_renewing() => {}
        }
    }

    /// Files that fail are tried again at each turn, since the fault may not be in them.
    async fn keep_renewing(&self) {
        let mut last_fault = None;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let tls = self.clone();
            let Ok(renewal) = spawn_blocking(move || tls.renew()).await else { continue };
            let fault = renewal.err().map(|error| error.to_string());
            if let Some(error) = fault.as_ref().filter(|_| fault != last_fault) {
                tracing::error!(error, "certificates refused; the last good ones stay in force");
            }
            last_fault = fault;
        }
    }

    fn renew(&self) -> anyhow::Result<()> {
        let inputs = &self.loaded.load_full().inputs;
        if inputs.now() != *inputs {
            self.loaded.store(Arc::new(self.source.load()?));
            tracing::info!(key = self.source.section, "certificates reloaded");
        }
        Ok(())
    }
}

struct Source {
    files: ListenerTls,
    /// The policy's key for these files.
    section: &'static str,
    /// Whether a client must have a certificate, once there are authorities for it.
    needs_certificate: bool,
}

impl Source {
    fn load(&self) -> anyhow::Result<Loaded> {
        let ListenerTls { certificate, key, client_authorities } = &self.files;
        // Noted before they are read, so that a write in between shows as a change.
        let mut inputs = Inputs::default();
        [certificate, key].into_iter().chain(client_authorities).for_each(|path| inputs.note(path));

        let chain = self.read("cert_file", certificate, certificates)?;
        let (chain, key) = self.read("key_file", key, |pem| identity(chain, pem))?;
        let verifier = match client_authorities {
            Some(path) => self.read("client_ca_file", path, |pem| self.verifier(pem))?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)?;
        config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        if client_authorities.is_some() {
            // A resumed session is not verified again, so it could outlive its certificate.
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
        }
        Ok(Loaded { acceptor: Arc::new(Acceptor::from_server_config(Arc::new(config))), inputs })
    }

    fn verifier(&self, pem: &str) -> Result<Arc<dyn ClientCertVerifier>, String> {
        let trusted = Arc::new(authorities(Some(&certificates(pem)?))?);
        let verifier = WebPkiClientVerifier::builder_with_provider(trusted, provider());
        let verifier =
            if self.needs_certificate { verifier } else { verifier.allow_unauthenticated() };
        verifier.build().map_err(|error| error.to_string())
    }

    fn read<T>(
        &self,
        key: &str,
        path: &Path,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> anyhow::Result<T> {
        let mut bytes = Vec::new();
        let read =
            File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        let parsed = match read {
            Ok(length) if length as u64 > MAX_FILE_BYTES => Err("it is larger than 4 MiB".into()),
            Ok(_) => parse(&String::from_utf8_lossy(&bytes)),
            Err(error) => Err(error.to_string()),
        };
        parsed.map_err(|cause| anyhow!("{}.{key}: {}: {cause}", self.section, path.display()))
    }
}
