//! A model that is loaded when it is needed, and each policy's ranker on it.

use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::ranker::{Ranker, RankerSpec};
use super::workers::Workers;
use crate::RemoteConfig;
use crate::encoder::{Downloads, Encoder, EncoderError, IndexMeter, Source};

/// How long to wait before trying again to load a model.
const RETRY_BACKOFF: Duration = Duration::from_secs(30);

/// A lazily loaded encoder, shared by successive routers.
pub(super) struct Model {
    pub(super) source: Source,
    remote: Option<RemoteConfig>,
    is_batch: bool,
    loaded: OnceLock<Loaded>,
    /// Held while it is loaded, which may include a download.
    loading: Mutex<()>,
    background: Mutex<Background>,
}

pub(super) struct Loaded {
    pub(super) encoder: Arc<dyn Encoder>,
    pub(super) workers: Workers,
}

/// The work of a model's one background thread.
#[derive(Default)]
struct Background {
    is_running: bool,
    waiting: Vec<Weak<LazyRanker>>,
    failed_at: Option<Instant>,
}

impl Model {
    pub(super) fn new(source: Source, remote: Option<RemoteConfig>, is_batch: bool) -> Arc<Self> {
        Arc::new(Self {
            source,
            remote,
            is_batch,
            loaded: OnceLock::new(),
            loading: Mutex::default(),
            background: Mutex::default(),
        })
    }

    pub(super) fn loaded(&self) -> Option<&Loaded> {
        self.loaded.get()
    }

    /// Whether it is loaded or being loaded.
    pub(super) fn is_in_use(&self) -> bool {
        self.loaded().is_some() || self.is_busy()
    }

    /// Whether its background thread is loading it, or building a ranker.
    pub(super) fn is_busy(&self) -> bool {
        self.background.lock().is_running
    }

    pub(super) fn has_failed(&self) -> bool {
        self.background.lock().failed_at.is_some()
    }

    fn load(&self, downloads: Downloads) -> Result<&Loaded, EncoderError> {
        if let Some(loaded) = self.loaded() {
            return Ok(loaded);
        }
        let _guard = match downloads {
            Downloads::Allowed => self.loading.lock(),
            Downloads::Refused => self.loading.try_lock().ok_or(EncoderError::NotOnDisk)?,
        };
        if let Some(loaded) = self.loaded() {
            return Ok(loaded);
        }
        let encoder = self.source.load(self.remote.as_ref(), downloads)?;
        let workers = Workers::start(&encoder, self.is_batch)?;
        Ok(self.loaded.get_or_init(|| Loaded { encoder, workers }))
    }

    fn build_waiting_rankers(&self) {
        loop {
            let next = {
                let mut background = self.background.lock();
                let next = background.waiting.pop();
                background.is_running = next.is_some();
                next
            };
            let Some(next) = next else { return };
            if next.upgrade().is_some_and(|lazy| lazy.get().is_some()) {
                continue;
            }
            // A policy that is replaced during the download is not kept alive for it.
            let built = self.load(Downloads::Allowed).and_then(|_| {
                next.upgrade().map_or(Ok(()), |lazy| lazy.build(Downloads::Allowed, None, None))
            });
            if let Err(error) = built {
                return self.record_failure(&error);
            }
            self.background.lock().failed_at = None;
            tracing::info!(model = self.source.model, "the model is ready");
        }
    }

    fn record_failure(&self, error: &dyn std::error::Error) {
        tracing::warn!(model = self.source.model, %error, "cannot load the model; it is tried again when it is next needed");
        *self.background.lock() =
            Background { failed_at: Some(Instant::now()), ..Background::default() };
    }

    fn is_backing_off(&self) -> bool {
        self.background.lock().failed_at.is_some_and(|failed| failed.elapsed() < RETRY_BACKOFF)
    }
}

/// One policy's ranker on one model, built once the model has loaded.
pub(super) struct LazyRanker {
    pub(super) model: Arc<Model>,
    spec: RankerSpec,
    ranker: OnceLock<Arc<Ranker>>,
    building: Mutex<()>,
}

impl LazyRanker {
    pub(super) fn new(model: Arc<Model>, spec: RankerSpec) -> Arc<Self> {
        Arc::new(Self { model, spec, ranker: OnceLock::new(), building: Mutex::default() })
    }

    pub(super) fn get(&self) -> Option<(&Arc<Ranker>, &Workers)> {
        self.ranker.get().zip(self.model.loaded().map(|loaded| &loaded.workers))
    }

    /// This blocks.
    pub(super) fn build(
        &self,
        downloads: Downloads,
        meter: Option<IndexMeter<'_>>,
        max_new_texts: Option<usize>,
    ) -> Result<(), EncoderError> {
        let encoder = Arc::clone(&self.model.load(downloads)?.encoder);
        let _guard = self.building.lock();
        if self.ranker.get().is_none() {
            let ranker =
                Ranker::build(&self.spec, &self.model.source.model, encoder, meter, max_new_texts)?;
            self.ranker.get_or_init(|| Arc::new(ranker));
        }
        Ok(())
    }

    /// Starts building the ranker if need be. Only a batch router waits for the build to finish.
    pub(super) async fn request(self: &Arc<Self>) {
        if self.get().is_some() || self.model.is_backing_off() {
            return;
        }
        if !self.model.is_batch {
            return self.build_in_background();
        }
        let lazy = Arc::clone(self);
        let build = move || {
            if let Err(error) = lazy.build(Downloads::Allowed, None, None) {
                lazy.model.record_failure(&error);
            }
        };
        drop(tokio::task::spawn_blocking(build).await);
    }

    pub(super) fn build_in_background(self: &Arc<Self>) {
        let mut background = self.model.background.lock();
        background
            .waiting
            .retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(self));
        background.waiting.push(Arc::downgrade(self));
        if std::mem::replace(&mut background.is_running, true) {
            return;
        }
        drop(background);
        tracing::info!(model = self.model.source.model, "loading a model in the background");
        let model = Arc::clone(&self.model);
        let thread = std::thread::Builder::new().name("model".to_owned());
        if let Err(error) = thread.spawn(move || model.build_waiting_rankers()) {
            self.model.record_failure(&error);
        }
    }
}
