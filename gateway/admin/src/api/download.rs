//! CSV as a file whose name has its period.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use usher_ledger::report::Selection;
use usher_ledger::report::csv::BYTE_ORDER_MARK;
use utoipa::ToSchema;

#[derive(PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Format {
    Json,
    Csv,
}

pub(super) fn first_bytes(has_bom: Option<bool>) -> &'static str {
    if has_bom == Some(true) { BYTE_ORDER_MARK } else { "" }
}

pub(super) fn csv_file(
    name: &str,
    Selection { window, zone, .. }: &Selection,
    body: Body,
) -> Response {
    let day = |time| zone.to_datetime(time).date();
    let from = (window.start != Timestamp::MIN).then(|| format!("-from-{}", day(window.start)));
    let last = window.end.checked_sub(SignedDuration::from_millis(1)).unwrap_or(window.end);
    let to = day(last.min(Timestamp::now()));
    let file =
        format!("attachment; filename=\"usher-{name}{}-to-{to}.csv\"", from.unwrap_or_default());
    let headers =
        [(header::CONTENT_TYPE, "text/csv; charset=utf-8"), (header::CONTENT_DISPOSITION, &file)];
    (headers, body).into_response()
}
