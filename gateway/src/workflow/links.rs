//! Links to large values, for agents that would rather fetch them: `GET /v1/payloads/{token}`.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64};
use http::{HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;
use usher_agents::message::{Ending, File, Part, Source, text_of};
use usher_policies::workflow::Reference;

use crate::front::public_url;
use crate::gateway::Gateway;
use crate::path::{Context, Error, Exchange};
use crate::tasks::{Content, now_ms};

pub(crate) const PATH: &str = "/v1/payloads";
const LARGE_BYTES: u64 = 1 << 20;
const LABEL: &str = "link";

/// What a token says. It is the only credential that the link needs.
#[derive(Serialize, Deserialize)]
pub(super) struct Link {
    pub(super) hash: String,
    pub(super) reference: String,
    pub(super) expires_ms: i64,
}

pub(super) fn size(value: &Ending) -> u64 {
    value.parts.iter().map(|part| part.as_text().len() as u64).sum()
}

/// A value as a download: its media type and its bytes.
fn download(value: &Ending) -> (&str, Vec<u8>) {
    match &value.parts[..] {
        [Part::Data(data)] => ("application/json", data.to_string().into()),
        [Part::File(File { source: Source::Base64(text), media_type, .. })]
            if let Ok(bytes) = BASE64_STANDARD.decode(text) =>
        {
            (media_type.as_deref().unwrap_or("application/octet-stream"), bytes)
        }
        parts => ("text/plain; charset=utf-8", text_of(parts).into()),
    }
}

impl Link {
    /// What is sent in place of `value`, if that is large.
    pub(super) fn stand_for(
        &self,
        value: &Ending,
        is_whole: bool,
        gateway: &Gateway,
    ) -> Option<Ending> {
        let (kind, bytes) = Some(value).filter(|value| size(value) > LARGE_BYTES).map(download)?;
        let token = gateway.tasks.sealer.seal(LABEL, &serde_json::to_string(self).ok()?).ok()?;
        let url =
            format!("{}{PATH}/{}", public_url(gateway, &gateway.snapshot()), BASE64.encode(token));
        let media_type = Some(kind.to_owned());
        Some(Ending::of(vec![match is_whole {
            true => Part::File(File { source: Source::Url(url), media_type, name: None }),
            false => Part::Data(json!({"url": url, "bytes": bytes.len()})),
        }]))
    }
}

pub(crate) async fn serve(
    context: Context<'_>,
    token: &str,
    exchange: &mut Exchange<'_>,
) -> Result<(), Error> {
    let (gateway, missing) =
        (context.gateway, || Error::NotFound("the link is wrong, or has expired".into()));
    let json = BASE64.decode(token).ok().and_then(|token| gateway.tasks.sealer.open(LABEL, token));
    let link = json.and_then(|json| serde_json::from_str::<Link>(&json).ok());
    let link = link.filter(|link| now_ms() < link.expires_ms).ok_or_else(missing)?;
    let (kind, body) = {
        let output = Content::load(gateway, &link.hash).await?.into_ending();
        let value = Reference(&link.reference).pick(&output).map_err(|_| missing())?;
        let (kind, bytes) = download(&value);
        (HeaderValue::try_from(kind).ok(), exchange.hold(bytes)?)
    };
    // A browser must not run what an agent or a caller wrote.
    exchange.add_header("content-disposition", "attachment");
    exchange.add_header("x-content-type-options", "nosniff");
    exchange.add_header("cache-control", "private, no-store");
    exchange.send_last(StatusCode::OK, kind, body).await
}
