//! The price catalogue in force. One from a URL is fetched again every hour, and the last good copy
//! is kept in the state folder.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};
use usher_policies::backend::{self, AgentUrl};
use usher_policies::{Catalogue, CatalogueSource, Policy};
use usher_store::{StateFolder, hash_key, replace_file};

const REFRESH_INTERVAL: Duration = Duration::from_hours(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a start waits for a catalogue that has never been fetched.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct LiveCatalogue {
    current: ArcSwapOption<Catalogue>,
    remote: Option<Remote>,
}

struct Remote {
    url: AgentUrl,
    copy: PathBuf,
    due: parking_lot::Mutex<Instant>,
}

impl LiveCatalogue {
    /// That of `policy`. This blocks, and without a `previous` one it may fetch.
    pub fn open(policy: &Policy, state: &StateFolder, previous: Option<&Arc<Self>>) -> Arc<Self> {
        let url = match &policy.catalogue {
            Some(CatalogueSource::Url(url)) => url,
            Some(CatalogueSource::File(read)) => {
                return Arc::new(Self { current: Some(Arc::clone(read)).into(), remote: None });
            }
            None => return Arc::default(),
        };
        let is_same = |old: &&Arc<Self>| old.remote.as_ref().is_some_and(|old| old.url == *url);
        if let Some(same) = previous.filter(is_same) {
            return Arc::clone(same);
        }
        let copy = state.catalogues().join(format!("{}.json", hash_key([url.expose().as_str()])));
        let saved =
            std::fs::read_to_string(&copy).ok().and_then(|json| Catalogue::read(&json).ok());
        let current = saved.map(Arc::new).or_else(|| previous?.get());
        let must_wait = current.is_none() && previous.is_none();
        let remote = Remote { url: url.clone(), copy, due: Instant::now().into() };
        let opened = Arc::new(Self { current: current.into(), remote: Some(remote) });
        if must_wait {
            Handle::current().block_on(opened.refresh(FIRST_PATIENCE));
        }
        opened
    }

    /// `None` if the policy has none, or if it has never been fetched.
    pub fn get(&self) -> Option<Arc<Catalogue>> {
        self.current.load_full()
    }

    /// Fetches it if that is due, and returns when it is due next.
    pub async fn refresh_if_due(&self) -> Instant {
        let Some(remote) = &self.remote else { return Instant::now() + REFRESH_INTERVAL };
        if *remote.due.lock() <= Instant::now() {
            self.refresh(FETCH_TIMEOUT).await;
        }
        *remote.due.lock()
    }

    async fn refresh(&self, patience: Duration) {
        let Some(remote) = &self.remote else { return };
        let fetched = timeout_at(Instant::now() + patience, remote.fetch()).await;
        let pause = match fetched.map_err(anyhow::Error::from).flatten() {
            Ok(catalogue) => {
                self.current.store(Some(Arc::new(catalogue)));
                REFRESH_INTERVAL
            }
            Err(error) => {
                let error = format!("{error:#}");
                tracing::warn!(origin = %remote.url, error, "cannot fetch the price catalogue");
                if self.get().is_some() { 30 * RETRY_INTERVAL } else { RETRY_INTERVAL }
            }
        };
        *remote.due.lock() = Instant::now() + pause;
    }
}

impl Remote {
    async fn fetch(&self) -> anyhow::Result<Catalogue> {
        let source = backend::Remote { url: self.url.clone(), tls: None };
        let body = usher_outbound::download(&source, FETCH_TIMEOUT, MAX_BYTES).await?;
        let copy = self.copy.clone();
        let read = move || {
            let catalogue = Catalogue::read(str::from_utf8(&body)?).map_err(anyhow::Error::msg)?;
            // Without the copy, only a start during an outage knows less.
            drop(replace_file(&copy, &body));
            Ok(catalogue)
        };
        tokio::task::spawn_blocking(read).await?
    }
}
