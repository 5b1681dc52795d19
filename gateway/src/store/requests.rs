//! The store's log of requests.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use serde::Serialize;
use usher_policies::Window;
use utoipa::ToSchema;

use super::Call;
use crate::report::Filters;
use crate::requests::{Batch, LoggedRequest, Recording, Review};

#[async_trait]
pub(crate) trait RequestStore {
    /// Adds a batch in one transaction.
    async fn log_requests(&self, batch: Arc<Batch>) -> Result<()>;

    /// Requests, newest first. The work is bounded, so a page may be short without being the last.
    async fn requests(&self, filter: RequestFilter) -> Result<RequestPage>;

    async fn request(&self, id: String, text: TextWanted) -> Result<Option<FoundRequest>>;

    /// A root request and up to `limit` of those that agents made for it, oldest first.
    async fn tree(&self, root: String, limit: usize) -> Result<Vec<FoundRequest>>;

    /// The ids of the requests whose text is kept, newest first.
    async fn recorded(&self, since_ms: i64, limit: usize) -> Result<Vec<String>>;

    /// Takes a request off the review list. Returns false if there is no such request.
    async fn dismiss(&self, id: String) -> Result<bool>;

    /// Most frequent first.
    async fn refusals(&self, window: Window) -> Result<Vec<Refusals>>;
}

pub(crate) struct RequestFilter {
    pub(crate) window: Window,
    pub(crate) names: Filters,
    /// `ok`, `error` or an error's code.
    pub(crate) status: Option<String>,
    /// Only those to review: of any kind, or of one.
    pub(crate) review: Option<Option<Review>>,
    pub(crate) search: Option<String>,
    /// What is searched and returned of their text.
    pub(crate) text: TextWanted,
    /// Where the last page ended.
    pub(crate) before: Option<String>,
    pub(crate) limit: usize,
}

/// How much of a recording to read.
#[derive(Clone, Copy)]
pub(crate) struct TextWanted {
    /// Older text counts as gone, whether or not it has been deleted yet.
    pub(crate) since_ms: i64,
    /// Whether to read the body and the reply too.
    pub(crate) is_whole: bool,
}

impl TextWanted {
    pub(crate) const NONE: Self = Self { since_ms: i64::MAX, is_whole: false };
}

pub(crate) struct RequestPage {
    pub(crate) requests: Vec<FoundRequest>,
    /// Where to go on, unless the range is exhausted.
    pub(crate) next: Option<String>,
}

pub(crate) struct FoundRequest {
    pub(crate) request: LoggedRequest,
    /// In the order in which they were made.
    pub(crate) attempts: Vec<Call>,
    pub(crate) recording: Option<Recording>,
}

/// How often one caller was turned away for one reason.
#[derive(Serialize, ToSchema)]
pub(crate) struct Refusals {
    /// Null where the caller was not known.
    pub(crate) caller: Option<String>,
    pub(crate) code: String,
    pub(crate) count: i64,
}
