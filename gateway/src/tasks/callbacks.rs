//! Posts a task to those who asked to be told, until they acknowledge it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use serde::{Deserialize, Serialize};
use url::Url;
use usher_agents::a2a::{Dialect, PushConfig};
use usher_agents::openai::InvalidRequest;
use usher_policies::Policy;

use super::{Channel, ShownTask, backoff, ms_after, now_ms};
use crate::front::a2a;
use crate::gateway::Gateway;
use crate::notes::bounded;
use crate::path::{Error, Thread};
use crate::store::Callback;
use crate::webhook;

const MAX_CALLBACKS: u32 = 8;
const MAX_CONFIG_BYTES: usize = 8 << 10;
const POSTS_AT_ONCE: u16 = 64;
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(600)];

/// Who is told of a task, and how. The store keeps this as encrypted JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Receiver {
    owner: String,
    pub(crate) config: PushConfig,
    /// For an A2A caller: whether it speaks 1.0.
    is_a2a_v1: Option<bool>,
}

fn invalid(message: impl ToString) -> Error {
    InvalidRequest { message: message.to_string(), param: None }.into()
}

impl Receiver {
    pub(crate) fn new(
        policy: &Policy,
        owner: String,
        mut config: PushConfig,
        dialect: Option<Dialect>,
    ) -> Result<Self, Error> {
        config.id.get_or_insert_with(|| crate::choices::key([config.url.as_str()]));
        let receiver = Self { owner, config, is_a2a_v1: dialect.map(|d| d == Dialect::V1) };
        if receiver.to_json().len() > MAX_CONFIG_BYTES {
            return Err(invalid("a callback's URL and credentials can be at most 8 KiB"));
        }
        receiver.url(policy)?;
        receiver
            .headers()
            .ok_or_else(|| invalid("a callback's credentials must fit in a header"))?;
        Ok(receiver)
    }

    fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    fn url(&self, policy: &Policy) -> Result<Url, Error> {
        let url = Url::parse(&self.config.url).map_err(|_| invalid("the callback is not a URL"))?;
        match policy.tasks.callbacks.as_ref().is_some_and(|callbacks| callbacks.allows(&url)) {
            true => Ok(url),
            false => Err(Error::Forbidden(
                "the callback's host is not in the policy's `tasks.callbacks.hosts`".to_owned(),
            )),
        }
    }

    pub(crate) fn origin(&self) -> String {
        Url::parse(&self.config.url)
            .map(|url| url.origin().ascii_serialization())
            .unwrap_or_default()
    }

    pub(crate) fn is_a2a(&self) -> bool {
        self.is_a2a_v1.is_some()
    }

    fn headers(&self) -> Option<HeaderMap> {
        let PushConfig { token, scheme, credentials, .. } = &self.config;
        let proof =
            credentials.as_ref().map(|c| format!("{} {c}", scheme.as_deref().unwrap_or("Bearer")));
        let token_header = HeaderName::from_static("x-a2a-notification-token");
        let given = [(token_header, token.clone()), (header::AUTHORIZATION, proof)];
        let given = given.into_iter().filter_map(|(name, value)| Some((name, value?)));
        given.map(|(name, value)| Some((name, HeaderValue::try_from(value).ok()?))).collect()
    }

    pub(super) fn seal(&self, gateway: &Gateway, task: &str) -> Result<Callback, Error> {
        let sealed = gateway.tasks.sealer.seal(task, &self.to_json());
        Ok(Callback {
            task: task.to_owned(),
            id: self.config.id.clone().unwrap_or_default(),
            sealed: sealed
                .map_err(|_| Error::Unavailable("the callback could not be encrypted"))?,
            expires_ms: ms_after(Thread::LIFETIME),
            ..Callback::default()
        })
    }

    pub(crate) fn open(gateway: &Gateway, callback: &Callback) -> Option<Self> {
        serde_json::from_str(&gateway.tasks.sealer.open(&callback.task, callback.sealed.clone())?)
            .ok()
    }

    /// Adds it to a task that exists.
    pub(crate) async fn add(&self, gateway: &Gateway, task: &str) -> Result<(), Error> {
        let put = gateway.store.put_callback(self.seal(gateway, task)?, MAX_CALLBACKS);
        let full = || invalid(format_args!("a task can have at most {MAX_CALLBACKS} callbacks"));
        bounded(put).await?.then_some(()).ok_or_else(full)
    }

    /// For news that no stored task has had: makes the task's callbacks due, or one of them.
    pub(crate) async fn wake(
        gateway: &Gateway,
        task: &str,
        id: Option<String>,
    ) -> Result<(), Error> {
        // Another replica may be the one that posts.
        gateway.notes.share().await;
        bounded(gateway.store.call_back(task.to_owned(), id, ms_after(Thread::LIFETIME))).await?;
        gateway.tasks.callbacks_due.notify_one();
        Ok(())
    }

    /// The task as it is now, unless it has expired.
    async fn body(&self, gateway: &Arc<Gateway>, task: &str) -> anyhow::Result<Option<String>> {
        let Some(is_v1) = self.is_a2a_v1 else {
            let Some(task) = super::find(gateway, task).await? else { return Ok(None) };
            return Ok(Some(serde_json::to_string(&ShownTask::whole(gateway, &task).await?)?));
        };
        let dialect = if is_v1 { Dialect::V1 } else { Dialect::V03 };
        Ok(a2a::pushed(gateway, &self.owner, task, dialect).await?.map(|body| body.to_string()))
    }
}

pub(crate) async fn keep_calling_back(gateway: &Arc<Gateway>) {
    let (mut posts, mut posting, mut client) = (FuturesUnordered::new(), HashSet::new(), None);
    let key = |callback: &Callback| (callback.task.clone(), callback.id.clone());
    loop {
        tokio::select! {
            Some(done) = posts.next() => {
                posting.remove(&done);
            }
            () = gateway.tasks.callbacks_due.notified() => {}
            () = tokio::time::sleep(CHECK_INTERVAL) => {}
        }
        if !gateway.peers.is_leader() {
            continue;
        }
        // Posts go on meanwhile, since one of them may hold the store's connection.
        let mut reading = gateway.store.due_callbacks(now_ms(), 2 * POSTS_AT_ONCE);
        let mut finished = Vec::new();
        let due = loop {
            tokio::select! {
                due = &mut reading => break due.unwrap_or_default(),
                Some(done) = posts.next() => finished.push(done),
            }
        };
        for callback in due {
            if posts.len() < POSTS_AT_ONCE.into() && posting.insert(key(&callback)) {
                client = client.or_else(|| webhook::client().ok());
                let (client, done) = (client.clone(), key(&callback));
                posts.push(async move {
                    deliver(gateway, client, callback).await;
                    done
                });
            }
        }
        posting.retain(|key| !finished.contains(key));
    }
}

async fn deliver(gateway: &Arc<Gateway>, client: Option<reqwest::Client>, mut callback: Callback) {
    let posted = post(gateway, client, &callback).await;
    let [first, most] = PAUSES;
    callback.due_ms = posted.is_err().then(|| ms_after(backoff(first, most, callback.tries)));
    callback.last_error = posted.err().map(|error| format!("{error:#}"));
    callback.tries += 1;
    if let Some(error) = callback.last_error.as_ref().filter(|_| callback.tries == 1) {
        tracing::warn!(task = callback.task, error, "a callback failed, and will be tried again");
    }
    if gateway.store.note_post(callback).await.is_err() {
        // It is still due, and must not be posted again at once.
        tokio::time::sleep(most / 60).await;
    }
}

async fn post(
    gateway: &Arc<Gateway>,
    client: Option<reqwest::Client>,
    callback: &Callback,
) -> anyhow::Result<()> {
    let policy = &gateway.snapshot().policy;
    let receiver =
        Receiver::open(gateway, callback).context("it was stored under another audit key")?;
    let (url, mut headers) = (receiver.url(policy)?, receiver.headers().unwrap_or_default());
    let task = super::find(gateway, &callback.task).await?;
    let Some(json) = receiver.body(gateway, &callback.task).await? else { return Ok(()) };
    headers.insert("x-usher-delivery", format!("{}.{}", callback.task, callback.turn).try_into()?);
    let secret = policy.tasks.callbacks.as_ref().map(|callbacks| &callbacks.secret);
    let client = client.context("there is no HTTP client")?;
    let posting = webhook::post(&client, &url, secret, headers, json);
    let Some(task) = task.filter(|task| task.state().is_paused()) else { return posting.await };

    // The receiver may answer the question before it acknowledges the post.
    let channel = if receiver.is_a2a() { Channel::Push } else { Channel::Callback };
    let shown_before = channel.last_shown(gateway, &task.id).await?;
    channel.note_shown(gateway, &task).await;
    let posted = posting.await;
    if posted.is_err() {
        channel.set_last_shown(gateway, &task.id, shown_before).await;
    }
    posted
}
