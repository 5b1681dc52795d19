//! Reads the parts of a request, and refuses a wrong one in the API's own shape.

use std::collections::HashSet;

use axum::body::to_bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use http::request::Parts;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use usher_ledger::report::SelectionQuery;
use usher_store::Page;
use utoipa::IntoParams;

use super::ApiError;

const MAX_PAGE: u16 = 500;

/// A URL's query, as one or two groups. A misspelt filter is an error, not a wider answer.
pub(super) struct Params<A, B = Nothing>(pub(super) A, pub(super) B);

#[derive(Deserialize, IntoParams)]
pub(super) struct Nothing {}

impl<A, B, S> FromRequestParts<S> for Params<A, B>
where
    A: DeserializeOwned + IntoParams,
    B: DeserializeOwned + IntoParams,
    S: Sync,
{
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let known = A::into_params(|| None).into_iter().chain(B::into_params(|| None));
        let known: Vec<String> = known.map(|parameter| parameter.name).collect();
        let given: Vec<(String, String)> = query(head)?;
        let is_known =
            |name: &str| known.iter().any(|own| own == SelectionQuery::described_name(name));
        if let Some((name, _)) = given.iter().find(|(name, _)| !is_known(name)) {
            return Err(ApiError::invalid(format!(
                "`{name}` is not a parameter here; there are {}",
                known.join(", ")
            )));
        }
        let mut seen = HashSet::new();
        if let Some((name, _)) = given.iter().find(|(name, _)| !seen.insert(name)) {
            return Err(ApiError::invalid(format!("`{name}` is given twice")));
        }
        Ok(Self(query(head)?, query(head)?))
    }
}

fn query<T: DeserializeOwned>(head: &Parts) -> Result<T, ApiError> {
    Query::try_from_uri(&head.uri)
        .map(|Query(query)| query)
        .map_err(|rejection| ApiError::invalid(rejection.body_text()))
}

/// The one variable of a path.
pub(super) struct Segment<T>(pub(super) T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Segment<T> {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = Path::from_request_parts(head, state).await;
        path.map(|Path(value)| Self(value))
            .map_err(|rejection| ApiError::invalid(rejection.body_text()))
    }
}

/// A JSON body, whatever its content type says.
pub(super) struct Posted<T>(pub(super) T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Posted<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        // The guard has read it already, within its limits.
        let body = to_bytes(request.into_body(), usize::MAX).await.map_err(ApiError::invalid)?;
        serde_json::from_slice(&body)
            .map(Self)
            .map_err(|error| ApiError::invalid(format!("the JSON body is wrong: {error}")))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct PageQuery {
    /// Only those with a lower number.
    before: Option<i64>,
    /// How many: 50 by default, and at most 500.
    limit: Option<u16>,
}

pub(super) fn page_size(limit: Option<u16>) -> Result<u16, ApiError> {
    let limit = Some(limit.unwrap_or(50)).filter(|limit| (1..=MAX_PAGE).contains(limit));
    limit.ok_or_else(|| ApiError::invalid(format!("`limit` is from 1 to {MAX_PAGE}")))
}

impl PageQuery {
    pub(super) fn page(&self) -> Result<Page, ApiError> {
        Ok(Page { before: self.before.unwrap_or(i64::MAX), limit: page_size(self.limit)? })
    }
}
