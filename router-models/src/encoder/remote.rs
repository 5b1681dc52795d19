//! The `remote` engine: any OpenAI-compatible `/v1/embeddings`.

use std::io::Read;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::Url;
use reqwest::blocking::Client;
use reqwest::redirect::Policy;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Embedding, Encoder, EncoderError, LanguageSupport, RemoteCall, RemoteOutcome, http_client,
    root_cause,
};
use crate::RemoteConfig;

const CONCURRENCY: usize = 16;
const BATCH_TIMEOUT: Duration = Duration::from_secs(60);
/// After a failure, calls fail at once for this long, so that no request waits on a dead endpoint.
const FAILURE_COOLDOWN: Duration = Duration::from_secs(2);
const MAX_REPLY_BYTES: u64 = 32 << 20;

pub(super) struct Remote {
    client: Client,
    url: Url,
    key: Option<SecretString>,
    model: String,
    timeout: Duration,
    fingerprint: String,
    language_support: LanguageSupport,
    last_failure: Mutex<Option<(Instant, String)>>,
}

#[derive(Deserialize)]
struct Reply {
    data: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

/// Read apart from the vectors, since an unusable answer is charged for too.
#[derive(Deserialize)]
struct UsageReply {
    usage: Value,
}

/// How a call failed, and why. No cause quotes the reply, which may repeat the key or the text.
type Failure = (RemoteOutcome, String);

impl Remote {
    pub(super) fn new(model: &str, config: &RemoteConfig) -> Result<Self, EncoderError> {
        let refuse =
            |cause: &str| EncoderError::Load { model: model.to_owned(), cause: cause.to_owned() };
        let url = Url::parse(config.url.expose_secret())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url =
            url.ok_or_else(|| refuse("`routing.remote.url` is not an http or https URL"))?;
        url.set_path(&format!(
            "{}/embeddings",
            url.path().trim_end_matches('/').trim_end_matches("/embeddings")
        ));
        Ok(Self {
            client: http_client()
                .redirect(Policy::none())
                .build()
                .map_err(|error| refuse(&root_cause(&error)))?,
            fingerprint: format!(
                "remote {model} {}{}",
                url.origin().ascii_serialization(),
                url.path()
            ),
            key: config.key.clone(),
            model: model.to_owned(),
            timeout: config.timeout.unwrap_or(Duration::from_secs(2)),
            language_support: LanguageSupport::default(),
            last_failure: Mutex::new(None),
            url,
        })
    }

    /// The body of a successful reply.
    fn request(&self, texts: &[&str]) -> Result<Vec<u8>, Failure> {
        // Some servers refuse an empty string.
        let input: Vec<&str> =
            texts.iter().map(|text| if text.is_empty() { "." } else { text }).collect();
        let timeout = if texts.len() == 1 { self.timeout } else { BATCH_TIMEOUT };
        let mut request = self
            .client
            .post(self.url.clone())
            .timeout(timeout)
            .json(&json!({"model": self.model, "input": input}));
        if let Some(key) = &self.key {
            request = request.bearer_auth(key.expose_secret());
        }
        let response = request.send().map_err(|error| {
            let outcome = match (error.is_connect() || error.is_builder(), error.is_timeout()) {
                (true, _) => RemoteOutcome::Unsent,
                (false, true) => RemoteOutcome::TimedOut,
                (false, false) => RemoteOutcome::Failed,
            };
            (outcome, root_cause(&error.without_url()))
        })?;
        if !response.status().is_success() {
            return Err((RemoteOutcome::Refused, format!("it answered {}", response.status())));
        }
        let mut body = Vec::new();
        response
            .take(MAX_REPLY_BYTES)
            .read_to_end(&mut body)
            .map_err(|error| (RemoteOutcome::Failed, root_cause(&error)))?;
        Ok(body)
    }
}

fn read_vectors(body: &[u8], count: usize) -> Result<Vec<Embedding>, Failure> {
    let is_vector = |item: &Item| {
        !item.embedding.is_empty() && item.embedding.iter().all(|value| value.is_finite())
    };
    match serde_json::from_slice(body) {
        Ok(Reply { mut data }) if data.len() == count && data.iter().all(is_vector) => {
            data.sort_by_key(|item| item.index);
            Ok(data.into_iter().map(|item| item.embedding.into()).collect())
        }
        _ => Err((RemoteOutcome::Failed, "its answer is not one vector for each text".to_owned())),
    }
}

/// Some servers give only the total. A zero is no count, since no text is sent empty.
fn read_tokens(body: &[u8]) -> Option<u64> {
    let UsageReply { usage } = serde_json::from_slice(body).ok()?;
    let counts = ["prompt_tokens", "total_tokens"].map(|key| usage[key].as_u64());
    counts.into_iter().flatten().find(|tokens| *tokens > 0)
}

impl Encoder for Remote {
    fn embed(&self, texts: &[&str]) -> Result<Vec<Embedding>, EncoderError> {
        self.embed_metered(texts).0
    }

    fn embed_metered(
        &self,
        texts: &[&str],
    ) -> (Result<Vec<Embedding>, EncoderError>, Option<RemoteCall>) {
        if let Some((_, cause)) =
            self.last_failure.lock().as_ref().filter(|(at, _)| at.elapsed() < FAILURE_COOLDOWN)
        {
            return (Err(EncoderError::Down(cause.clone())), None);
        }
        let body = self.request(texts);
        let tokens = body.as_deref().ok().and_then(read_tokens);
        match body.and_then(|body| read_vectors(&body, texts.len())) {
            Ok(vectors) => {
                (Ok(vectors), Some(RemoteCall { outcome: RemoteOutcome::Answered, tokens }))
            }
            Err((outcome, cause)) => {
                tracing::warn!(cause, "the embeddings endpoint failed");
                *self.last_failure.lock() = Some((Instant::now(), cause.clone()));
                (Err(EncoderError::Down(cause)), Some(RemoteCall { outcome, tokens }))
            }
        }
    }

    fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    fn language_support(&self) -> &LanguageSupport {
        &self.language_support
    }

    fn concurrency(&self) -> usize {
        CONCURRENCY
    }
}
