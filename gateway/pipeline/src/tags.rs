//! Reads the tags that a request gives: in a header, and in its `metadata`.

use std::sync::LazyLock;

use http::HeaderMap;
use percent_encoding::percent_decode;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use usher_guards::{Action, Check, Detector, Direction, Screen};
use usher_policies::{Policy, Tags};
use usher_protocol::Request;

use crate::Error;

const HEADER: &str = "x-usher-tags";
/// Anthropic's name for the end user, and Usher's own prefix.
const NOT_TAGS: [&str; 2] = ["user_id", "usher."];

static SECRETS: LazyLock<Vec<Check>> = LazyLock::new(|| {
    let checks = Check::all(&"tags".into(), Action::Redact, &[Detector::Secret], [].into_iter());
    checks.unwrap_or_default()
});

/// A request's tags by their source, since the ledger gives those from `metadata` less room.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct GivenTags {
    /// From the policy and the header. They win over the others.
    #[serde(rename = "tags", default, skip_serializing_if = "Tags::is_empty")]
    pub(crate) deliberate: Tags,
    #[serde(rename = "metadata_tags", default, skip_serializing_if = "Tags::is_empty")]
    pub(crate) from_metadata: Tags,
}

pub(crate) fn in_header(headers: &HeaderMap) -> Result<Tags, Error> {
    let items =
        headers.get_all(HEADER).iter().flat_map(|list| list.as_bytes().split(|b| *b == b','));
    let pairs = items.filter(|item| !item.trim_ascii().is_empty()).map(read_pair);
    let pairs: Vec<_> = pairs
        .collect::<Result<_, _>>()
        .map_err(|cause| Error::invalid(format_args!("`{HEADER}`: {cause}")))?;
    Ok(pairs.iter().map(|[name, value]| (&**name, &**value)).collect())
}

fn read_pair(item: &[u8]) -> Result<[String; 2], String> {
    let decode = |text: &[u8]| {
        let decoded = percent_decode(text.trim_ascii()).decode_utf8();
        decoded.map(String::from).map_err(|_| "a tag must be UTF-8".to_owned())
    };
    let equals = item.iter().position(|byte| *byte == b'=');
    let equals = equals.ok_or("write each tag as name=value, with commas between them")?;
    let name = decode(&item[..equals])?;
    let value = decode(&item[equals + 1..])?;
    Tags::check_name(&name).and(Tags::check_value(&value)).map(|()| [name, value])
}

/// `metadata` was not written for the ledger, so secrets and what any guard finds are redacted.
pub(crate) fn in_metadata(request: &Request, policy: &Policy) -> Tags {
    let as_tag = |(name, value): (String, Value)| {
        let text = match value {
            _ if NOT_TAGS.iter().any(|prefix| name.starts_with(prefix)) => return None,
            Value::String(text) => text,
            Value::Number(_) | Value::Bool(_) => value.to_string(),
            _ => return None,
        };
        (!text.is_empty()).then_some((name, text.into()))
    };
    let fields = request.metadata().into_iter().filter_map(as_tag);
    let fields: Map<_, _> = fields.take(Tags::MAX + 1).collect();
    if fields.is_empty() {
        return Tags::default();
    }
    let guards = policy.guards.iter().filter(|guard| guard.reads(Direction::Request));
    let checks = guards.flat_map(|guard| &guard.checks).chain(&*SECRETS);
    let mut fields = Value::Object(fields);
    Screen::new(checks, Direction::Request).apply(&mut fields);
    let pairs = fields.as_object().into_iter().flatten();
    pairs.filter_map(|(name, value)| Some((&**name, value.as_str()?))).collect()
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    fn read(header: &[u8]) -> Result<Tags, Error> {
        let value = HeaderValue::from_bytes(header).unwrap();
        in_header(&HeaderMap::from_iter([(HEADER.parse().unwrap(), value)]))
    }

    #[test]
    fn a_header_is_read_as_people_write_it() {
        let tags = read("project = Zoë , env=a%2Cb=c,,project=later".as_bytes()).unwrap();
        assert_eq!(Vec::from_iter(tags.iter()), [("env", "a,b=c"), ("project", "Zoë")]);
        for wrong in [&b"prod"[..], b"=x", b"x=", b"x=%0A", b"x=\xff"] {
            assert!(read(wrong).unwrap_err().to_string().starts_with("`x-usher-tags`: "));
        }
    }

    #[test]
    fn any_header_gives_an_error_or_valid_tags() {
        let mut random = fastrand::Rng::with_seed(20);
        let pieces = ["a", "é", "=", "=", ",", " ", "%", "%0a", "%3D", "(other)"];
        for _ in 0..2000 {
            let header: String =
                (0..random.usize(..9)).map(|_| pieces[random.usize(..10)]).collect();
            for (name, value) in read(header.as_bytes()).unwrap_or_default().iter() {
                assert_eq!(
                    Tags::check_name(name).and(Tags::check_value(value)),
                    Ok(()),
                    "{header}"
                );
            }
        }
    }
}
