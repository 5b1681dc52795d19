//! The log of requests, and sending a recorded one again.

use std::sync::Arc;

use axum::{Extension, Json};
use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use usher_ledger::report::{ListedCall, SelectionQuery};
use usher_ledger::requests::endings::Failures;
use usher_ledger::requests::{Purpose, Reasons, Review};
use usher_ledger::{FoundRequest, RequestCount, RequestFilter, RequestStore, TextWanted};
use usher_pipeline::{Context, Error};
use usher_policies::{Operator, Role, Usd};
use usher_store::time::ago_ms;
use utoipa::{IntoParams, ToSchema};

use super::extract::{Params, Posted, Segment, page_size};
use super::{Admin, Answer, ApiError, State, team_view};
use crate::replay;
use crate::resend::{NotResendable, Resend};

const MAX_TREE: usize = 5000;

#[derive(Serialize, ToSchema)]
struct ListedRequest {
    id: Arc<str>,
    #[schema(value_type = String, format = DateTime)]
    time: Timestamp,
    /// `chat`, `messages`, `count_tokens`, `a2a`, `mcp`, `route`, `resend`, `tasks`, `task` or `step`.
    endpoint: String,
    /// For a request that an agent made: the request that began the tree.
    root: Option<Arc<str>>,
    /// For the same: the request that the agent was serving.
    parent: Option<Arc<str>>,
    caller: Arc<str>,
    team: Option<Arc<str>>,
    user: Option<Arc<str>>,
    agent: Option<Arc<str>>,
    skill: Option<Arc<str>>,
    stage: Option<String>,
    #[serde(flatten)]
    reasons: Reasons,
    status: u16,
    /// The error's code. A stream that failed midway has one, and the status 200.
    error: Option<String>,
    cause: Option<String>,
    duration_ms: f64,
    input_tokens: u64,
    output_tokens: u64,
    /// Of all its attempts, or null if none of them had a price.
    #[schema(value_type = Option<String>)]
    cost_usd: Option<Usd>,
    estimated: bool,
    unpriced: bool,
    trace_id: Option<String>,
    policy_version: Arc<str>,
    review: Option<Review>,
    /// The start of the latest user message, if it is recorded and the operator is an admin.
    text: Option<String>,
}

impl ListedRequest {
    fn new(FoundRequest { request, attempts, recording }: FoundRequest, role: Role) -> Self {
        let usages = || attempts.iter().map(|call| call.record.usage);
        let (root, parent) = request.tree.unzip();
        Self {
            id: request.id,
            root,
            parent,
            time: Timestamp::from_millisecond(request.at_ms).unwrap_or_default(),
            endpoint: request.endpoint.into(),
            caller: request.caller,
            team: request.team,
            user: request.user,
            agent: request.agent,
            skill: request.skill,
            reasons: request.reasons.shown_to(role, request.stage.as_deref()),
            stage: request.stage.map(Into::into),
            status: request.status,
            error: request.error.map(Into::into),
            cause: request.cause,
            duration_ms: request.duration_us as f64 / 1000.0,
            input_tokens: usages().map(|usage| usage.input()).fold(0, u64::saturating_add),
            output_tokens: usages().map(|usage| usage.output).fold(0, u64::saturating_add),
            cost_usd: attempts.iter().filter_map(|call| call.cost).reduce(|sum, cost| sum + cost),
            estimated: attempts.iter().any(|call| call.record.estimated),
            unpriced: attempts.iter().any(|call| call.cost.is_none()),
            trace_id: request.trace_id,
            policy_version: request.policy_version,
            review: request.review,
            text: recording.map(|recording| recording.text),
        }
    }
}

fn is_seen_by(found: &FoundRequest, operator: &Operator) -> bool {
    team_view::sees(operator, found.request.team.as_deref())
}

impl Admin {
    fn text_for(&self, operator: &Operator, is_whole: bool) -> TextWanted {
        match operator.role {
            Role::Admin => TextWanted {
                since_ms: ago_ms(self.services.snapshot().policy.retention.text),
                is_whole,
            },
            Role::ReadOnly => TextWanted::NONE,
        }
    }

    async fn request(&self, id: String, operator: &Operator) -> Result<FoundRequest, ApiError> {
        self.catch_up().await;
        let found = self.services.store.request(id, self.text_for(operator, true)).await?;
        found.filter(|found| is_seen_by(found, operator)).ok_or_else(|| {
            ApiError::not_found("there is no such request, or it is past its retention time")
        })
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct RequestQuery {
    /// Text to find in the id, the trace id, a name or the recorded text.
    q: Option<String>,
    /// `ok`, `error`, `failed`, `refused` or an error's code. `admitted` are those that usage counts, and
    /// `served` and `handed_over` those that an agent's figures do.
    status: Option<String>,
    /// Only unrouted requests and close calls that nobody has dealt with.
    review: Option<bool>,
    /// The `next` of the page before.
    before: Option<String>,
    /// How many: 50 by default, and at most 500.
    limit: Option<u16>,
    /// Whether to count all that pass the filters.
    count: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Requests {
    requests: Vec<ListedRequest>,
    /// Null at the end of the range. A search is bounded, so a short page need not be the last.
    next: Option<String>,
    count: Option<RequestCount>,
    /// With `count`: how many more were turned away, and counted but not listed, in the quarters of an hour
    /// that the range touches. Null where the filters are finer than those counts.
    unlisted: Option<i64>,
}

/// Requests of known callers, newest first
#[utoipa::path(get, path = "/api/requests", operation_id = "list_requests", tag = "requests", params(RequestQuery, SelectionQuery), responses((status = OK, body = Requests)))]
pub(super) async fn list(
    admin: State,
    Extension(operator): Extension<Operator>,
    Params(query, range): Params<RequestQuery, SelectionQuery>,
) -> Answer<Requests> {
    let is_word = |status: &str| status.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_'));
    if !query.status.as_deref().is_none_or(is_word) {
        let cause = "`status` is a word such as `ok`, `failed` or `refused`, or an error's code such as `rate_limited`";
        return Err(ApiError::invalid(cause));
    }
    let selection = admin.select_any_time(range).await?;
    let filter = RequestFilter {
        window: selection.window,
        names: selection.filters.clone(),
        status: query.status,
        review: (query.review == Some(true)).then_some(None),
        search: query.q,
        text: admin.text_for(&operator, false),
        before: query.before,
        limit: page_size(query.limit)?.into(),
    };
    let store = &admin.services.store;
    let mut count = None;
    let mut unlisted = None;
    if query.count == Some(true) {
        count = Some(store.count_requests(RequestFilter { before: None, ..filter.clone() }).await?);
        let failures = Failures::build(store, &[], &selection, filter.status.clone()).await?;
        let is_comparable = filter.search.is_none() && filter.review.is_none();
        unlisted = failures.filter(|_| is_comparable).map(|failures| failures.total.unlisted);
    }
    let page = store.requests(filter).await?;
    let listed = |found| ListedRequest::new(found, operator.role);
    Ok(Json(Requests {
        requests: page
            .requests
            .into_iter()
            .filter(|found| is_seen_by(found, &operator))
            .map(listed)
            .collect(),
        next: page.next,
        count,
        unlisted,
    }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct RequestDetail {
    #[serde(flatten)]
    request: ListedRequest,
    attempts: Vec<ListedCall>,
    recording: Option<RecordedText>,
    /// Null unless it is part of a tree of calls between agents.
    tree: Option<Tree>,
}

#[derive(Serialize, ToSchema)]
struct Tree {
    /// The root, once it has ended, and then the others in the order in which they began.
    requests: Vec<ListedRequest>,
    /// Of all those. Null if none had a price or, in a task's tree, if any had none.
    #[schema(value_type = Option<String>)]
    cost_usd: Option<Usd>,
    /// Whether it has more requests than can be listed, which the cost then leaves out.
    truncated: bool,
}

#[derive(Serialize, ToSchema)]
struct RecordedText {
    /// The body, unless it was too large to keep.
    request: Option<String>,
    reply: Option<String>,
    /// Only a `route` or a `call` can be sent again.
    purpose: Purpose,
}

/// One request: why it was routed so, its attempts and its text
#[utoipa::path(get, path = "/api/requests/{id}", operation_id = "show_request", tag = "requests", params(("id" = String, Path)), responses((status = OK, body = RequestDetail)))]
pub(super) async fn show(
    admin: State,
    Extension(operator): Extension<Operator>,
    Segment(id): Segment<String>,
) -> Answer<RequestDetail> {
    let mut found = admin.request(id, &operator).await?;
    let recording = found.recording.as_mut().map(|text| RecordedText {
        purpose: text.purpose(&found.request, &admin.services.snapshot().policy),
        request: text.body.take(),
        reply: text.reply.take(),
    });
    let attempts = found.attempts.iter().map(Into::into).collect();
    let root = found.request.tree.as_ref().map_or(&found.request.id, |(root, _)| root);
    let mut requests = admin.services.store.tree(root.to_string(), MAX_TREE + 1).await?;
    requests.retain(|found| is_seen_by(found, &operator));
    // A task's tree agrees with the task, whose cost one unpriced call makes unknown.
    let is_task = requests.iter().any(|found| &*found.request.endpoint == "task");
    let mut calls = requests.iter().flat_map(|found| &found.attempts);
    let is_unknown =
        is_task && calls.any(|call| call.cost.is_none() && call.record.is_chargeable());
    let listed = |found| ListedRequest::new(found, operator.role);
    let requests: Vec<ListedRequest> = requests.into_iter().map(listed).collect();
    let tree = requests.iter().any(|request| request.root.is_some()).then(|| Tree {
        cost_usd: requests
            .iter()
            .filter_map(|request| request.cost_usd)
            .reduce(|sum, cost| sum + cost)
            .filter(|_| !is_unknown),
        truncated: requests.iter().filter(|request| request.root.is_some()).count() > MAX_TREE,
        requests,
    });
    Ok(Json(RequestDetail { request: listed(found), attempts, recording, tree }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Confirmation {
    /// Must be true: the agent works, and the caller pays, a second time.
    confirm: bool,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Resent {
    request_id: Arc<str>,
    /// The status that its caller would have got.
    status: u16,
}

/// Send a recorded request again, as its caller and under the policy in force
///
/// One that asked only for a route is only routed.
#[utoipa::path(post, path = "/api/requests/{id}/resend", tag = "requests", params(("id" = String, Path)), request_body = Confirmation, responses((status = OK, body = Resent)))]
pub(super) async fn resend(
    admin: State,
    Extension(operator): Extension<Operator>,
    Segment(id): Segment<String>,
    Posted(Confirmation { confirm }): Posted<Confirmation>,
) -> Answer<Resent> {
    if !confirm {
        return Err(ApiError::invalid(
            "this calls an agent and charges the caller, so `confirm` must be true",
        ));
    }
    let FoundRequest { request, recording, .. } = admin.request(id, &operator).await?;
    let recording = recording.ok_or_else(|| {
        ApiError::not_recording(
            "this request was not recorded; `recording: {enabled: true}` records new ones",
        )
    })?;
    let (services, snapshot) = (&admin.services, &admin.services.snapshot());
    let resend = Resend::new(&request, &recording, snapshot).map_err(|cause| match cause {
        NotResendable::TooLarge => ApiError::not_recording(cause),
        _ => ApiError::new(StatusCode::CONFLICT, "not_resendable", cause),
    })?;
    let sender = recording
        .sender(&request, &snapshot.policy)
        .map(|sender| snapshot.first_issuers.apply(sender))
        .map_err(|error| Error::Forbidden(error.to_string()))?;

    services
        .audit
        .record(
            &operator.name,
            "request.resend",
            &json!({"request_id": request.id, "caller": request.caller}),
        )
        .await;
    let context = Context {
        services,
        snapshot,
        headers: &recording.headers(&snapshot.policy),
        on_behalf_of: Some(&sender),
    };
    let (request_id, status) = resend.send(context, admin.tasks.pipeline()).await;
    Ok(Json(Resent { request_id, status: status.as_u16() }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct RoutedAgain {
    /// `agent` or `agent/skill`. Null if nothing that its caller may use fits it.
    target: Option<String>,
}

/// Where a recorded request would go now, whole and as its own caller
///
/// No agent is called.
#[utoipa::path(post, path = "/api/requests/{id}/route", tag = "requests", params(("id" = String, Path)), responses((status = OK, body = RoutedAgain)))]
pub(super) async fn route_again(
    admin: State,
    Extension(operator): Extension<Operator>,
    Segment(id): Segment<String>,
) -> Answer<RoutedAgain> {
    let found = admin.request(id, &operator).await?;
    let routed = replay::route_again(&found, &admin.services).await;
    let target =
        routed.ok_or_else(|| ApiError::not_recording("this request was not recorded whole"))?;
    Ok(Json(RoutedAgain { target: target? }))
}
