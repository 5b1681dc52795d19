//! The ledger's single calls, a page at a time or as one CSV file.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use usher_ledger::report::{CallPages, ListedCall, SelectionQuery, csv};
use utoipa::{IntoParams, ToSchema};

use super::download::{Format, csv_file, first_bytes};
use super::extract::{Params, page_size};
use super::{ApiError, State};

/// A page of JSON reads the ledger this often, and then returns a cursor.
const MAX_READS: usize = 50;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct CallQuery {
    /// `csv` gives every call, however many there are.
    #[param(inline)]
    format: Option<Format>,
    /// Whether the CSV starts with the byte order mark that Excel needs.
    bom: Option<bool>,
    /// The `next` of the page before.
    before: Option<String>,
    /// How many, in JSON: 50 by default, and at most 500.
    limit: Option<u16>,
}

#[derive(Serialize, ToSchema)]
struct Calls {
    calls: Vec<ListedCall>,
    /// Null at the end of the range. A search is bounded, so a short page need not be the last.
    next: Option<String>,
}

/// Calls to agents, newest first, as they stand after any corrections
#[utoipa::path(get, path = "/api/calls", operation_id = "list_calls", tag = "usage", params(CallQuery, SelectionQuery),
    responses((status = OK, content((Calls = "application/json"), (String = "text/csv")))))]
pub(super) async fn list(
    admin: State,
    Params(query, range): Params<CallQuery, SelectionQuery>,
) -> Result<Response, ApiError> {
    let selection = admin.select_any_time(range).await?;
    let store = Arc::clone(&admin.services.store);
    let mut pages = CallPages::new(selection.clone(), None, query.before);
    if query.format == Some(Format::Csv) {
        let start = first_bytes(query.bom).to_owned() + &csv::call_headings()?;
        // A failure cuts the body short, so that no client takes a part for the whole.
        let rows = stream::try_unfold((pages, store), async |(mut pages, store)| {
            let page = pages.next(&store, usize::MAX).await?;
            page.map(|calls| anyhow::Ok((csv::call_rows(&calls)?, (pages, store)))).transpose()
        });
        return Ok(csv_file(
            "calls",
            &selection,
            Body::from_stream(stream::iter([Ok(start)]).chain(rows)),
        ));
    }
    let limit = usize::from(page_size(query.limit)?);
    let mut calls = Vec::new();
    for _ in 0..MAX_READS {
        let Some(page) = pages.next(&store, limit - calls.len()).await? else { break };
        calls.extend(page.iter().map(ListedCall::from));
    }
    Ok(Json(Calls { calls, next: pages.cursor().map(str::to_owned) }).into_response())
}
