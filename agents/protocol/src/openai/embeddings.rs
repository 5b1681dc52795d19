//! `POST /v1/embeddings`. Only an agent of the same API can answer, so nothing is translated.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::reply::Reply;
use super::request::read_user;
use super::usage;
use crate::index::PieceKind;
use crate::json_body::{Few, must_be, without_byte_order_mark};
use crate::usage::Report;
use crate::{
    AgentError, Index, InvalidRequest, JsonBody, Meter, Overrides, Request, Speaker, Wire, json,
};

const FIELDS: [&str; 3] = ["model", "input", "user"];

/// Indexes a request. Its input is a text, a list of tokens, or a list of either.
pub fn decode(bytes: Bytes) -> Result<Request, InvalidRequest> {
    let bytes = without_byte_order_mark(bytes);
    let body = JsonBody::read_fields(&bytes, &FIELDS, "embeddings")?;
    let input = body.raw("input").ok_or_else(|| must_be("input", "a text, or a list of texts"))?;
    let listed = json::parsed::<Few<&RawValue>>(Some(input)).filter(|_| tokens_in(input).is_none());
    let mut index = Index::new(bytes.clone());
    for one in listed.map_or_else(|| vec![input], |list| list.0) {
        let kind = match tokens_in(one) {
            Some(count) => PieceKind::Tokens(count),
            None if one.get().starts_with('"') => PieceKind::Text,
            None => PieceKind::Structure,
        };
        index.add(kind, json::span(&bytes, one));
        index.end_message(Speaker::User, None);
    }
    index.add_fields(&body, &[], &[]);
    Ok(Request {
        model: body.text("model")?,
        output_cap: Some(0),
        choices: 1,
        user: read_user(&body)?,
        index,
        wire: Wire::Embeddings(body),
        ..Request::default()
    })
}

/// The length of a list of tokens, which is what LangChain sends by default.
fn tokens_in(value: &RawValue) -> Option<u32> {
    let inside = value.get().strip_prefix('[')?.strip_suffix(']')?;
    let is_numbers =
        inside.bytes().all(|byte| byte.is_ascii_digit() || b", \t\r\n".contains(&byte));
    is_numbers.then(|| inside.split(',').count().try_into().unwrap_or(u32::MAX))
}

/// The body to send, in pieces.
pub fn rewrite(request: &Request, body: &JsonBody, model: Option<&str>) -> Vec<Bytes> {
    body.splice(Overrides { model, ..Overrides::default() }.fields(request), None)
}

/// Meters a reply. It fails if that holds no embeddings.
pub fn meter_reply(body: &[u8], meter: &mut Meter) -> Result<(), AgentError> {
    #[derive(Deserialize)]
    struct Embeddings<'a> {
        #[serde(borrow)]
        data: &'a RawValue,
        #[serde(borrow)]
        usage: Option<&'a RawValue>,
    }
    let reply = serde_json::from_slice::<Embeddings<'_>>(body).ok();
    let Some(reply) = reply.filter(|reply| reply.data.get().starts_with('[')) else {
        let message = Reply::parse(body).and_then(|reply| reply.error_message());
        let unusable = || AgentError::Unusable("it has no `data`".to_owned());
        return Err(message.map_or_else(unusable, AgentError::Reported));
    };
    let report = usage::read(reply.usage).unwrap_or_default();
    // A server that does not count writes zero.
    let input = report.input.or(report.undivided).filter(|count| *count > 0);
    meter.report(Report { input, output: Some(0), ..report });
    meter.saw_end();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_tokens_counts_as_its_length() {
        let ceiling = |input: &str| {
            decode(format!(r#"{{"input":{input}}}"#).into()).unwrap().index.input_ceiling()
        };
        assert_eq!(ceiling("[10000, 20000, 30000]") - ceiling("[10000]"), 2);
        assert_eq!(ceiling("[[10000, 20000], [30000]]") - ceiling("[[10000], [30000]]"), 1);
    }
}
