//! A model that is loaded when it is needed, and each policy's ranker on it.

use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::ranker::{Ranker, Recipe};
use super::workers::Workers;
use crate::RemoteConfig;
use crate::encoder::{Downloads, Encoder, EncoderError, IndexMeter, Source};

/// How long a model that could not be loaded is left alone.
const RETRY_PAUSE: Duration = Duration::from_secs(30);

/// It outlives the routers that share it.
pub(super) struct Model {
    pub(super) source: Source,
    remote: Option<RemoteConfig>,
    is_patient: bool,
    loaded: OnceLock<Loaded>,
    /// Held while it is loaded, which may include a download.
    loading: Mutex<()>,
    background: Mutex<Background>,
}

pub(super) struct Loaded {
    encoder: Arc<dyn Encoder>,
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
    pub(super) fn new(source: Source, remote: Option<RemoteConfig>, is_patient: bool) -> Arc<Self> {
        Arc::new(Self {
            source,
            remote,
            is_patient,
            loaded: OnceLock::new(),
            loading: Mutex::default(),
            background: Mutex::default(),
        })
    }

    pub(super) fn loaded(&self) -> Option<&Loaded> {
        self.loaded.get()
    }

    /// Whether it is loaded, or on its way.
    pub(super) fn is_in_use(&self) -> bool {
        self.loaded().is_some() || self.background.lock().is_running
    }

    pub(super) fn has_failed(&self) -> bool {
        self.background.lock().failed_at.is_some()
    }

    fn load(&self, downloads: Downloads) -> Result<&Loaded, EncoderError> {
        if let Some(loaded) = self.loaded() {
            return Ok(loaded);
        }
        let _only_one = match downloads {
            Downloads::Allowed => self.loading.lock(),
            Downloads::Refused => self.loading.try_lock().ok_or(EncoderError::NotOnDisk)?,
        };
        if let Some(loaded) = self.loaded() {
            return Ok(loaded);
        }
        let encoder = self.source.load(self.remote.as_ref(), downloads)?;
        let workers = Workers::start(encoder.concurrency(), self.is_patient)?;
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
            // A policy that is replaced during the download is not kept alive for it.
            let built = self.load(Downloads::Allowed).and_then(|_| {
                next.upgrade().map_or(Ok(()), |lazy| lazy.build(Downloads::Allowed, None))
            });
            if let Err(error) = built {
                return self.give_up(&error);
            }
            self.background.lock().failed_at = None;
            tracing::info!(model = self.source.model, "the model is ready");
        }
    }

    fn give_up(&self, error: &dyn std::error::Error) {
        tracing::warn!(model = self.source.model, %error, "cannot load the model; it is tried again when it is next needed");
        *self.background.lock() =
            Background { failed_at: Some(Instant::now()), ..Background::default() };
    }

    fn is_paused(&self) -> bool {
        self.background.lock().failed_at.is_some_and(|failed| failed.elapsed() < RETRY_PAUSE)
    }
}

/// One policy's ranker on one model, once both are there.
pub(super) struct LazyRanker {
    pub(super) model: Arc<Model>,
    recipe: Recipe,
    ranker: OnceLock<Arc<Ranker>>,
    building: Mutex<()>,
}

impl LazyRanker {
    pub(super) fn new(model: Arc<Model>, recipe: Recipe) -> Arc<Self> {
        Arc::new(Self { model, recipe, ranker: OnceLock::new(), building: Mutex::default() })
    }

    pub(super) fn get(&self) -> Option<(&Arc<Ranker>, &Workers)> {
        self.ranker.get().zip(self.model.loaded().map(|loaded| &loaded.workers))
    }

    /// This blocks.
    pub(super) fn build(
        &self,
        downloads: Downloads,
        meter: Option<IndexMeter<'_>>,
    ) -> Result<(), EncoderError> {
        let encoder = Arc::clone(&self.model.load(downloads)?.encoder);
        let _only_one = self.building.lock();
        if self.ranker.get().is_none() {
            let ranker = Ranker::build(&self.recipe, encoder, meter)?;
            self.ranker.get_or_init(|| Arc::new(ranker));
        }
        Ok(())
    }

    /// Has it built, and waits for that only if the router is a patient one.
    pub(super) async fn request(self: &Arc<Self>) {
        if self.get().is_some() || self.model.is_paused() {
            return;
        }
        if !self.model.is_patient {
            return self.build_in_background();
        }
        let lazy = Arc::clone(self);
        let build = move || {
            if let Err(error) = lazy.build(Downloads::Allowed, None) {
                lazy.model.give_up(&error);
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
            self.model.give_up(&error);
        }
    }
}
