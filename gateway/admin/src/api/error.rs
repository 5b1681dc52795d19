//! The admin API's one shape of error.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use serde::Serialize;
use usher_ledger::report::TooManyRows;
use usher_ledger::report::series::TooManyPoints;
use usher_pipeline::Error;
use usher_policies::Problem;
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder};
use utoipa::{PartialSchema, ToSchema};

use crate::changes::EditError;

#[derive(Serialize, ToSchema)]
pub(super) struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    #[schema(inline)]
    error: Cause,
}

#[derive(Serialize, ToSchema)]
struct Cause {
    code: &'static str,
    message: String,
    /// With `invalid_policy`, each thing to fix.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    problems: Vec<Finding>,
}

/// Something to fix in a policy.
#[derive(Serialize, ToSchema)]
pub(super) struct Finding {
    /// From 1, or 0 when it is about the file as a whole.
    line: u64,
    column: u64,
    /// The keys that lead to the place, joined by dots.
    path: String,
    message: String,
}

pub(super) fn findings(problems: &[Problem]) -> Vec<Finding> {
    problems
        .iter()
        .cloned()
        .map(|Problem { line, column, path, message }| Finding { line, column, path, message })
        .collect()
}

impl ApiError {
    pub(super) fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        Self { status, error: Cause { code, message: message.to_string(), problems: Vec::new() } }
    }

    pub(super) fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    pub(super) fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    pub(super) fn wrong_method() -> Self {
        Self::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "method_not_allowed",
            "this path does not take that method",
        )
    }

    pub(super) fn not_recording(message: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, "not_recording", message)
    }

    pub(super) fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message)
    }

    pub(super) fn code(&self) -> &'static str {
        self.error.code
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let challenge = (self.status == StatusCode::UNAUTHORIZED)
            .then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(self)).into_response()
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let (status, code) = error.status_and_code();
        Self::new(status, code, error)
    }
}

impl From<EditError> for ApiError {
    fn from(error: EditError) -> Self {
        match &error {
            EditError::Conflict => Self::new(StatusCode::CONFLICT, "conflict", error),
            EditError::ReadOnly(_) => Self::new(StatusCode::CONFLICT, "read_only", error),
            EditError::LosesSecrets(_) => Self::new(StatusCode::CONFLICT, "loses_secrets", error),
            EditError::Unavailable(_) => Self::unavailable(error),
            EditError::Invalid(problems) => {
                let cause = Cause {
                    code: "invalid_policy",
                    message: error.to_string(),
                    problems: findings(problems),
                };
                Self { status: StatusCode::UNPROCESSABLE_ENTITY, error: cause }
            }
        }
    }
}

/// Whatever else goes wrong is the store's doing.
impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        if error.is::<TooManyPoints>() || error.is::<TooManyRows>() {
            return Self::invalid(error);
        }
        tracing::error!(error = format!("{error:#}"), "the store failed an operator's request");
        Self::unavailable("the store is not answering")
    }
}

/// Adds the error to every operation of `api`.
pub(super) fn describe(api: &mut OpenApi) {
    api.components.get_or_insert_default().schemas.insert("Error".to_owned(), ApiError::schema());
    let content = Content::new(Some(Ref::from_schema_name("Error")));
    let response =
        ResponseBuilder::new().description("An error").content("application/json", content).build();
    for item in api.paths.paths.values_mut() {
        for operation in
            [&mut item.get, &mut item.post, &mut item.put, &mut item.delete].into_iter().flatten()
        {
            operation.responses.responses.insert("default".to_owned(), response.clone().into());
        }
    }
}
