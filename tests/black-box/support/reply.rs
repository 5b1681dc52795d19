//! What a caller gets back.

use std::io::Read;

use http::HeaderMap;
use reqwest::blocking::RequestBuilder;

use super::Value;

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

impl From<RequestBuilder> for Reply {
    fn from(request: RequestBuilder) -> Self {
        let response = request.send().unwrap();
        Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().unwrap(),
        }
    }
}

impl Reply {
    /// Empty if the header is absent.
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        assert_eq!(self.status, 200, "{}", self.text);
        self
    }

    /// Checks that this is the given error, and returns its message.
    #[track_caller]
    pub(crate) fn error(&self, status: u16, code: &str) -> String {
        assert_eq!(self.status, status, "{}", self.text);
        let error = &self.json()["error"];
        assert_eq!(error["code"], code, "{}", self.text);
        error["message"].as_str().unwrap().to_owned()
    }

    /// `agent/skill by stage`.
    pub(crate) fn route(&self) -> String {
        let target = format!("{}/{}", self.header("x-usher-agent"), self.header("x-usher-skill"));
        format!("{} by {}", target.trim_end_matches('/'), self.header("x-usher-stage"))
    }

    /// The data of each event.
    pub(crate) fn events(&self) -> Vec<&str> {
        self.text.lines().filter_map(|line| line.strip_prefix("data: ")).collect()
    }
}

/// Reads until `wanted` has arrived, and returns all that did.
#[track_caller]
pub(crate) fn read_until(source: &mut impl Read, wanted: &str) -> String {
    let mut seen = Vec::new();
    while !seen.ends_with(wanted.as_bytes()) {
        let mut byte = [0];
        let result = source.read_exact(&mut byte);
        assert!(
            result.is_ok(),
            "{result:?} before {wanted:?}, after: {}",
            String::from_utf8_lossy(&seen)
        );
        seen.extend(byte);
    }
    String::from_utf8(seen).unwrap()
}
