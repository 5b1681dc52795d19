//! Turns text into unit vectors.

mod builtin;
mod files;
mod hub;
mod metering;
#[cfg(feature = "onnx")]
mod onnx;
mod remote;
pub(crate) mod threads;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};

pub use self::builtin::Builtin;
pub use self::files::ModelFiles;
pub(crate) use self::metering::Metered;
pub use self::metering::{Charge, IndexMeter, Meter, RemoteCall, RemoteOutcome};
pub use crate::language::LanguageSupport;
use crate::{Engine, RemoteConfig, RoutingConfig};

/// Texts embedded in one call while indexing.
const BATCH: usize = 16;

/// What an encoder makes of one text.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Embedding {
    /// The model's sentence vector, of length 1.
    pub meaning: Vec<f32>,
    /// The mean and then the maximum of an inner layer's token states, if the engine can see them.
    /// They keep distinctions of wording that the sentence vector was trained to drop.
    pub detail: Vec<f32>,
}

impl From<Vec<f32>> for Embedding {
    fn from(mut meaning: Vec<f32>) -> Self {
        crate::vectors::normalize(&mut meaning);
        Self { meaning, detail: Vec::new() }
    }
}

/// A sentence encoder.
pub trait Encoder: Send + Sync {
    /// One embedding for each text, which never depends on the other texts. This blocks.
    fn embed(&self, texts: &[&str]) -> Result<Vec<Embedding>, EncoderError>;

    /// Like [`Encoder::embed`], but also returns the outcome of the call, if it was a remote one.
    fn embed_metered(
        &self,
        texts: &[&str],
    ) -> (Result<Vec<Embedding>, EncoderError>, Option<RemoteCall>) {
        (self.embed(texts), None)
    }

    /// Differs whenever the vectors might, so that cached ones are never mixed.
    fn fingerprint(&self) -> &str;

    /// The scripts and languages that the model supports.
    fn language_support(&self) -> &LanguageSupport;

    /// How many calls are worth making at once.
    fn concurrency(&self) -> usize {
        threads::cores()
    }

    /// How many bytes of requests' texts are worth embedding in one call.
    fn batch_bytes(&self) -> usize {
        0
    }
}

/// Why there are no vectors.
#[derive(Debug, thiserror::Error)]
pub enum EncoderError {
    /// The model's files are missing, damaged or of a kind that the engine cannot run.
    #[error("cannot load model `{model}`: {cause}")]
    Load {
        /// The name or folder.
        model: String,
        /// What is wrong with it.
        cause: String,
    },
    /// The model would have to be downloaded, and the caller cannot wait for that.
    #[error("the model has not been downloaded yet")]
    NotOnDisk,
    /// There are too many new triggers to wait for.
    #[error("the triggers are still being embedded")]
    Indexing,
    /// A remote encoder is not answering, for now.
    #[error("the embeddings endpoint failed: {0}")]
    Down(String),
    /// The query's [`Meter`] would not let its text go to a remote encoder.
    #[error("the request may not use the encoder")]
    Refused,
    /// A loaded model failed on some text.
    #[error("the encoder failed: {0}")]
    Failed(String),
}

/// Whether loading a model may wait for the hub.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Downloads {
    Allowed,
    Refused,
}

/// Identifies an encoder. Policies with equal sources share one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Source {
    engine: Engine,
    pub(crate) model: String,
    base_folder: PathBuf,
    /// The hash of the remote's URL and key, and its timeout.
    remote: Option<(Vec<u8>, Option<Duration>)>,
}

impl Source {
    pub(crate) fn new(
        config: &RoutingConfig,
        base_folder: Option<&Path>,
        is_english: bool,
    ) -> Self {
        let publisher =
            if config.engine == Engine::Fastembed { "Xenova" } else { "sentence-transformers" };
        let usual =
            if is_english { "all-MiniLM-L6-v2" } else { "paraphrase-multilingual-MiniLM-L12-v2" };
        let remote = config.remote.as_ref().map(|remote| {
            let key = remote.key.as_ref().map_or("", ExposeSecret::expose_secret);
            (Sha256::digest([remote.url.expose_secret(), key].join("\n")).to_vec(), remote.timeout)
        });
        Self {
            engine: config.engine,
            model: config.model.clone().unwrap_or_else(|| format!("{publisher}/{usual}")),
            base_folder: base_folder.map(Path::to_owned).unwrap_or_default(),
            remote,
        }
    }

    /// The engine's usual multilingual model.
    pub(crate) fn multilingual(config: &RoutingConfig, base_folder: Option<&Path>) -> Self {
        let unnamed = RoutingConfig { engine: config.engine, ..RoutingConfig::default() };
        Self::new(&unnamed, base_folder, false)
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.engine == Engine::Remote
    }

    pub(crate) fn load(
        &self,
        remote: Option<&RemoteConfig>,
        downloads: Downloads,
    ) -> Result<Arc<dyn Encoder>, EncoderError> {
        Ok(match (self.engine, remote) {
            (Engine::Remote, Some(remote)) => Arc::new(remote::Remote::new(&self.model, remote)?),
            #[cfg(not(feature = "onnx"))]
            (Engine::Fastembed, _) => {
                let cause =
                    "this build has no fastembed engine; build Usher with `--features onnx`";
                return Err(EncoderError::Load {
                    model: self.model.clone(),
                    cause: cause.to_owned(),
                });
            }
            #[cfg(feature = "onnx")]
            (Engine::Fastembed, _) => {
                Arc::new(onnx::Onnx::load(&self.model, &self.base_folder, downloads)?)
            }
            _ => Arc::new(Builtin::load(&ModelFiles::open(
                &self.model,
                &self.base_folder,
                downloads,
            )?)?),
        })
    }
}

/// A builder of HTTP clients that trust the system's certificates.
fn http_client() -> reqwest::blocking::ClientBuilder {
    // This fails only when a provider is installed already.
    #[expect(deprecated, reason = "ring builds with a C compiler alone, and pingora uses it too")]
    drop(rustls::crypto::ring::default_provider().install_default());
    reqwest::blocking::Client::builder().proxy(reqwest::Proxy::custom(usher_proxy::proxy_for))
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Embeds many texts on all cores.
pub(crate) fn embed_all(
    encoder: &dyn Encoder,
    texts: &[&str],
) -> Result<Vec<Embedding>, EncoderError> {
    let batches: Vec<&[&str]> = texts.chunks(BATCH).collect();
    let next = AtomicUsize::new(0);
    let take_batches = || {
        let mut done = Vec::new();
        loop {
            let position = next.fetch_add(1, Ordering::Relaxed);
            let Some(batch) = batches.get(position) else { return Ok(done) };
            done.push((position, encoder.embed(batch)?));
        }
    };
    let mut done = Vec::new();
    thread::scope(|scope| {
        let start = |_| scope.spawn(|| threads::single_thread_pool()?.install(take_batches));
        let handles: Vec<_> = (0..encoder.concurrency().min(threads::cores()).min(batches.len()))
            .map(start)
            .collect();
        handles.into_iter().try_for_each(|thread| {
            let crashed = |_| EncoderError::Failed("it crashed on a trigger".to_owned());
            done.extend(thread.join().map_err(crashed)??);
            Ok::<_, EncoderError>(())
        })
    })?;
    done.sort_by_key(|(position, _)| *position);
    Ok(done.into_iter().flat_map(|(_, vectors)| vectors).collect())
}
