//! Links to large values, for agents that would rather fetch them: `GET /v1/payloads/{token}`.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64};
use serde::{Deserialize, Serialize};
use serde_json::json;
use usher_pipeline::Error;
use usher_policies::template::Reference;
use usher_protocol::{Answer, File, Part, Source, text_of};
use usher_store::time::now_ms;

use crate::{Content, Tasks};

pub const PAYLOADS_PATH: &str = "/v1/payloads";
const LARGE_BYTES: u64 = 1 << 20;
const LABEL: &str = "link";

/// What a token says. It is the only credential that the link needs.
#[derive(Serialize, Deserialize)]
pub(super) struct Link {
    pub(super) hash: String,
    pub(super) reference: String,
    pub(super) expires_ms: i64,
}

pub(super) fn size(value: &Answer) -> u64 {
    value.parts.iter().map(|part| part.as_text().len() as u64).sum()
}

/// A value as a download: its media type and its bytes.
fn download(value: &Answer) -> (&str, Vec<u8>) {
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
        value: &Answer,
        is_whole: bool,
        tasks: &Tasks,
    ) -> Option<Answer> {
        let (kind, bytes) = Some(value).filter(|value| size(value) > LARGE_BYTES).map(download)?;
        let token = tasks.local.sealer.seal(LABEL, &serde_json::to_string(self).ok()?).ok()?;
        let base = tasks.services.public_url(&tasks.services.snapshot().policy);
        let url = format!("{base}{PAYLOADS_PATH}/{}", BASE64.encode(token));
        let media_type = Some(kind.to_owned());
        Some(Answer::of(vec![match is_whole {
            true => Part::File(File { source: Source::Url(url), media_type, name: None }),
            false => Part::Data(json!({"url": url, "bytes": bytes.len()})),
        }]))
    }
}

impl Tasks {
    /// The media type and the bytes that a link's token stands for.
    pub async fn download(&self, token: &str) -> Result<(String, Vec<u8>), Error> {
        let missing = || Error::NotFound("the link is wrong, or has expired".into());
        let json = BASE64.decode(token).ok().and_then(|token| self.local.sealer.open(LABEL, token));
        let link = json.and_then(|json| serde_json::from_str::<Link>(&json).ok());
        let link = link.filter(|link| now_ms() < link.expires_ms).ok_or_else(missing)?;
        let output = Content::load(&self.services, &link.hash).await?.into_answer();
        let value = Reference(&link.reference).pick(&output).map_err(|_| missing())?;
        let (media_type, bytes) = download(&value);
        Ok((media_type.to_owned(), bytes))
    }
}
