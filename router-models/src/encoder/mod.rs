//! Turns text into unit vectors.

mod builtin;
mod files;
mod hub;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

pub use builtin::Builtin;
pub use files::ModelFiles;

use crate::config::DEFAULT_MODEL;
use crate::{Engine, RoutingConfig, workers};

/// Texts embedded in one call while indexing.
const BATCH: usize = 16;

/// A sentence encoder.
pub trait Encoder: Send + Sync {
    /// One unit vector for each text. A vector never depends on the other texts. This blocks.
    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, EncoderError>;

    /// Differs whenever the vectors might, so that cached ones are never mixed.
    fn fingerprint(&self) -> &str;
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
    /// A loaded model failed on some text.
    #[error("the encoder failed: {0}")]
    Failed(String),
}

/// All that decides which encoder a policy gets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Source {
    engine: Engine,
    model: String,
    base_folder: PathBuf,
}

impl Source {
    pub(crate) fn new(config: &RoutingConfig, base_folder: Option<&Path>) -> Self {
        Self {
            engine: config.engine,
            model: config.model.as_deref().unwrap_or(DEFAULT_MODEL).to_owned(),
            base_folder: base_folder.map(Path::to_owned).unwrap_or_default(),
        }
    }
}

pub(crate) fn load(source: &Source) -> Result<Arc<dyn Encoder>, EncoderError> {
    let files = ModelFiles::find(&source.model, &source.base_folder)?;
    match source.engine {
        Engine::Builtin => Ok(Arc::new(Builtin::load(&files)?)),
    }
}

/// Embeds many texts on all cores.
pub(crate) fn embed_all(
    encoder: &dyn Encoder,
    texts: &[&str],
) -> Result<Vec<Vec<f32>>, EncoderError> {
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
        let start = |_| scope.spawn(|| workers::lone_thread()?.install(take_batches));
        let threads: Vec<_> = (0..workers::cores().min(batches.len())).map(start).collect();
        threads.into_iter().try_for_each(|thread| {
            let crashed = |_| EncoderError::Failed("it crashed on a trigger".to_owned());
            done.extend(thread.join().map_err(crashed)??);
            Ok::<_, EncoderError>(())
        })
    })?;
    done.sort_by_key(|(position, _)| *position);
    Ok(done.into_iter().flat_map(|(_, vectors)| vectors).collect())
}
