//! Runs a request with an idempotency key once, and gives its repeats the first result.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use super::{Context, Error, Exchange};
use crate::gateway::Gateway;
use crate::notes::{Note, STORE_IS_DOWN, bounded};
use crate::owner::Owner;
use crate::replicas::Lock;

const LIFETIME: Duration = Duration::from_hours(24);

/// The keys that a request holds now. Each token is cancelled when its key is let go.
#[derive(Default)]
pub(crate) struct Repeats(Mutex<HashMap<String, CancellationToken>>);

/// A first result.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kept {
    /// The body of a chat reply.
    Whole(String),
    /// Its events.
    Stream(String),
    /// A JSON-RPC result.
    Result(Value),
    /// The id of an A2A task, or of a background one.
    Task(String),
    Failure {
        status: u16,
        message: String,
    },
    /// There is none yet. If this outlasts its process, the request may have become a task.
    Begun {
        request: Arc<str>,
        /// Whether nothing runs unless it does.
        is_background: bool,
    },
    /// Why there is none.
    Lost(String),
}

/// The store keeps this as JSON.
#[derive(Serialize, Deserialize)]
struct Stored {
    fingerprint: String,
    /// The reply's headers that say where it went.
    headers: Vec<(String, String)>,
    kept: Kept,
}

pub(crate) enum Claimed {
    First(Claim),
    Repeat(Kept),
}

/// The right to run. Dropping it with nothing kept frees the key.
pub(crate) struct Claim {
    gateway: Arc<Gateway>,
    key: String,
    fingerprint: String,
    /// Whether the store says that this is running.
    is_open: bool,
    /// Whether repeats must wait for it.
    is_held: bool,
    /// The same for repeats that reach another replica.
    lock: Option<Lock>,
}

fn fingerprint(body: &[u8]) -> String {
    hex::encode(&Sha256::digest(body)[..16])
}

impl Claim {
    pub(crate) const MAX_KEPT_BYTES: usize = 4 << 20;

    /// The request's `Idempotency-Key`.
    pub(crate) fn header(context: Context<'_>) -> Option<String> {
        let given = context.headers.get("idempotency-key");
        let given = given.filter(|key| !key.is_empty() && context.on_behalf_of.is_none())?;
        Some(String::from_utf8_lossy(given.as_bytes()).into_owned())
    }

    /// Waits for any request that holds the same key. `name` is where it was sent, and the key.
    pub(crate) async fn take<'a>(
        context: Context<'_>,
        owner: impl Into<Owner<'a>>,
        [protocol, id]: [&str; 2],
        body: &[u8],
        is_background: bool,
        exchange: &mut Exchange<'_>,
    ) -> Result<Claimed, Error> {
        let owner: Owner<'_> = owner.into();
        let fingerprint = fingerprint(body);
        // Where strangers may choose one key, another body is another person's request.
        let scope = owner.may_collide(id).then_some(fingerprint.as_str());
        let mut key = owner.repeat_key(protocol, id, scope.as_slice());
        let shared = owner.shared_repeat_key(protocol, id);
        if key != shared {
            let first = context.gateway.notes.get::<Stored>(&shared).await?;
            if first.is_some_and(|first| first.fingerprint == fingerprint) {
                key = shared;
            }
        }
        Self::take_key(context, key, body, is_background, exchange).await
    }

    /// What is kept under a key that [`Owner`] has made.
    pub(crate) async fn peek(context: Context<'_>, key: &str) -> Result<Option<Kept>, Error> {
        Ok(context.gateway.notes.get::<Stored>(key).await?.map(|first| first.kept))
    }

    /// [`Claim::take`] for a key that [`Owner`] has made.
    pub(crate) async fn take_key(
        context: Context<'_>,
        key: String,
        body: &[u8],
        is_background: bool,
        exchange: &mut Exchange<'_>,
    ) -> Result<Claimed, Error> {
        let gateway = context.gateway;
        loop {
            let holder = match gateway.repeats.0.lock().entry(key.clone()) {
                Entry::Occupied(holder) => holder.get().clone(),
                Entry::Vacant(free) => {
                    free.insert(CancellationToken::new());
                    break;
                }
            };
            exchange.wait(holder.cancelled()).await?;
        }
        let mut claim = Self {
            gateway: Arc::clone(gateway),
            key,
            fingerprint: fingerprint(body),
            is_open: false,
            is_held: true,
            lock: None,
        };
        claim.lock = Some(exchange.wait(gateway.peers.lock(&claim.key)).await??);
        let mut first = gateway.notes.get::<Stored>(&claim.key).await?;
        if let Some(Stored { kept: Kept::Begun { request, is_background }, .. }) = &first {
            let (id, is_free) = (request.to_string(), *is_background);
            let kept = match bounded(gateway.store.task(id.clone())).await? {
                Some(_) => Some(Kept::Task(id)),
                None if is_free => None,
                None => Some(Kept::Lost("the gateway stopped before it ended".to_owned())),
            };
            first = first.zip(kept).map(|(first, kept)| Stored { kept, ..first });
        }
        let Some(first) = first else {
            gateway.notes.check_room()?;
            claim.store(
                Vec::new(),
                Kept::Begun { request: Arc::clone(exchange.id()), is_background },
            );
            claim.is_open = true;
            // If this process dies, the others must know that the request may have run.
            if !gateway.notes.share().await {
                return Err(Error::Unavailable(STORE_IS_DOWN));
            }
            return Ok(Claimed::First(claim));
        };
        if first.fingerprint != claim.fingerprint {
            return Err(Error::Conflict("that one had another body".to_owned()));
        }
        exchange.note_repeat(first.headers);
        match first.kept {
            Kept::Failure { status, message } => Err(Error::FailedBefore { status, message }),
            Kept::Lost(cause) => Err(Error::Conflict(cause)),
            kept => Ok(Claimed::Repeat(kept)),
        }
    }

    /// Keeps a result, and a failure unless the agent cannot have started. Repeats that are waiting
    /// go on at once. It may be called again, for a result that has changed.
    pub(crate) fn keep(&mut self, result: Result<Kept, &Error>, exchange: &Exchange<'_>) {
        let kept = result.or_else(|error| match exchange.has_run() {
            true => Ok(Kept::Failure {
                status: error.status_and_code().0.as_u16(),
                message: error.to_string(),
            }),
            false => Err(()),
        });
        match kept {
            Ok(kept) => self.store(exchange.route_headers(), kept),
            Err(()) => self.erase(),
        }
        self.is_open = false;
        self.let_go();
    }

    fn erase(&self) {
        self.gateway.notes.put(Note::new(self.key.clone(), &(), Duration::ZERO));
    }

    fn let_go(&mut self) {
        self.lock = None;
        if std::mem::take(&mut self.is_held) {
            let waiting = self.gateway.repeats.0.lock().remove(&self.key);
            waiting.inspect(CancellationToken::cancel);
        }
    }

    fn store(&self, headers: Vec<(String, String)>, kept: Kept) {
        let stored = Stored { fingerprint: self.fingerprint.clone(), headers, kept };
        let mut note = Note::new(self.key.clone(), &stored, LIFETIME);
        if note.value.len() > Self::MAX_KEPT_BYTES {
            let kept = Kept::Lost("its reply was too large to keep".to_owned());
            note = Note::new(note.key, &Stored { kept, ..stored }, LIFETIME);
        }
        self.gateway.notes.put(note);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.is_open {
            self.erase();
        }
        self.let_go();
    }
}
