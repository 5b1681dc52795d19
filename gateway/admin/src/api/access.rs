//! Lets an operator in, and keeps each role to what it may do.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use http::StatusCode;
use tokio::time::timeout;
use usher_ledger::audit::Refusal;
use usher_pipeline::authenticate_operator;
use usher_policies::{ByteCount, Operator, Role};

use super::{Admin, ApiError, State};

const MAX_BODY_BYTES: usize = 16 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const PLAYGROUND: &str = "/api/route";
/// These are posted, but change nothing.
const DRY_RUNS: [&str; 3] = [PLAYGROUND, "/api/policy/check", "/api/policy/replay"];

pub(super) async fn guard(
    admin: State,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let (mut head, body) = request.into_parts();
    let operator = let_in(&admin, &head).await?;
    let is_change = !head.method.is_safe() && !DRY_RUNS.contains(&head.uri.path());
    head.extensions.insert(operator);
    let handling = next.run(Request::from_parts(head, read(body).await?));
    if is_change {
        // An operator who leaves must not stop a change halfway.
        return admin
            .services
            .shutdown
            .detached
            .spawn(handling)
            .await
            .map_err(|_| ApiError::unavailable("the change crashed"));
    }
    // Reports are not worth holding up a shutdown for.
    let handled = admin.services.shutdown.draining.run_until_cancelled(handling).await;
    handled.ok_or_else(|| ApiError::unavailable("the gateway is shutting down"))
}

async fn let_in(admin: &Admin, head: &http::request::Parts) -> Result<Operator, ApiError> {
    let refuse = |actor: Option<&str>, error: ApiError| {
        admin.services.audit.count(Refusal {
            actor: actor.map(Into::into),
            listener: "admin",
            code: error.code(),
        });
        error
    };
    let operator = authenticate_operator(&admin.services.snapshot(), &head.headers)
        .await
        .map_err(|error| refuse(None, error.into()))?;
    if operator.role == Role::ReadOnly && !head.method.is_safe() && head.uri.path() != PLAYGROUND {
        let forbidden = ApiError::new(StatusCode::FORBIDDEN, "forbidden", "your role is read-only");
        return Err(refuse(Some(&operator.name), forbidden));
    }
    Ok(operator)
}

async fn read(body: Body) -> Result<Body, ApiError> {
    match timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES)).await {
        Ok(Ok(bytes)) => Ok(bytes.into()),
        Ok(Err(_)) => {
            let message = format!(
                "the body was cut short, or is larger than {}",
                ByteCount(MAX_BODY_BYTES as u64)
            );
            Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message))
        }
        Err(_) => Err(usher_pipeline::Error::SlowCaller(BODY_TIMEOUT).into()),
    }
}
