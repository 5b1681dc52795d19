//! The admin listener.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use clap::ValueEnum;
use http::{HeaderMap, HeaderValue, header};
use serde::Deserialize;
use serde_json::Value;
use tokio::net::TcpListener;
use usher_agents::openai::InvalidRequest;
use usher_policies::{KeyHash, Zone};

use crate::auth::credential;
use crate::gateway::Gateway;
use crate::ledger::report::{self, Bound, Dimension, Report};
use crate::path::Error;

pub(crate) async fn serve(listener: TcpListener, gateway: Arc<Gateway>) {
    let draining = gateway.draining.clone();
    let routes = Router::new()
        .route("/api/usage", get(usage))
        .fallback(|| async { Error::NotFound("there is no such path".into()) })
        .layer(middleware::from_fn_with_state(Arc::clone(&gateway), require_admin_key))
        .with_state(gateway);
    // Reports are not worth holding up a shutdown for.
    draining.run_until_cancelled(axum::serve(listener, routes).into_future()).await;
}

async fn require_admin_key(
    State(gateway): State<Arc<Gateway>>,
    request: Request,
    next: Next,
) -> Result<Response, Error> {
    match credential(request.headers()).map(KeyHash::of) {
        Some(key) if Some(key) == gateway.snapshot().policy.admin_key => {
            Ok(next.run(request).await)
        }
        _ => Err(Error::Unauthenticated("send the admin key as `Authorization: Bearer`".into())),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UsageQuery {
    by: Option<String>,
    from: Option<String>,
    to: Option<String>,
    timezone: Option<Zone>,
}

async fn usage(
    State(gateway): State<Arc<Gateway>>,
    query: Result<Query<UsageQuery>, QueryRejection>,
) -> Result<Json<Value>, Error> {
    let invalid =
        |param, message: &dyn ToString| InvalidRequest { message: message.to_string(), param };
    let Query(query) = query.map_err(|rejection| invalid(None, &rejection.body_text()))?;
    let by = query
        .by
        .as_deref()
        .unwrap_or("agent")
        .split(',')
        .map(|name| Dimension::from_str(name, true));
    let by: Vec<Dimension> = by
        .collect::<Result<_, _>>()
        .map_err(|_| invalid(Some("by"), &"`by` takes agent, caller, team, skill, stage or day"))?;
    let bound = |param, text: Option<String>| {
        text.map(|text| text.parse::<Bound>().map_err(|cause| invalid(Some(param), &cause)))
            .transpose()
    };
    let zone =
        query.timezone.map_or_else(|| gateway.snapshot().policy.timezone.clone(), |zone| zone.0);
    let window = report::window(bound("from", query.from)?, bound("to", query.to)?, &zone);
    let window = window.map_err(|error| invalid(None, &error))?;

    // A failed flush only makes the report a moment old, and the ledger's writer reports it.
    drop(gateway.ledger.flush().await);
    let report = Report::build(&*gateway.store, &by, window, &zone).await.map_err(|error| {
        tracing::error!(error = format!("{error:#}"), "cannot read usage");
        Error::Unavailable("the store is not answering")
    })?;
    Ok(Json(report.to_json()))
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut headers = HeaderMap::from_iter([(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        )]);
        self.add_headers(&mut headers);
        (self.status_and_code().0, headers, self.body()).into_response()
    }
}
