//! Writes the request for one call of an operation. An argument is only ever a value in it.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};

use super::operation::{Body, Encoding, Operation, Parameter, Place, Style};
use crate::InvalidRequest;

/// All but RFC 3986's unreserved characters.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// What a document's own path cannot hold as it is.
const ESCAPED_IN_PATH: &AsciiSet =
    &percent_encoding::CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');

/// A request, without its service's URL and credentials.
#[derive(Debug)]
pub struct HttpRequest {
    /// Its method.
    pub method: Method,
    /// What follows the service's own path.
    pub path: String,
    /// Each `name=value` of its query, encoded.
    pub query: Vec<String>,
    /// The headers of its arguments and its body.
    pub headers: HeaderMap,
    /// Its body, which may be empty.
    pub body: Bytes,
}

/// `text` as one value of a URL.
pub fn percent_encoded(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// `text` as a part of a path. `None` if it could lead to another resource, at a server that decodes
/// a path before it reads it.
pub fn path_segment(text: &str) -> Option<String> {
    let is_safe = text.split(['/', '\\']).all(|step| !matches!(step, "" | "." | ".."));
    is_safe.then(|| percent_encoded(text))
}

fn refuse(argument: &str, cause: &str) -> InvalidRequest {
    InvalidRequest::new(format_args!("the argument `{argument:.64}` {cause}"))
}

impl Operation {
    /// The request for a call with these arguments.
    pub fn request(&self, arguments: &Value) -> Result<HttpRequest, InvalidRequest> {
        let mut unused = arguments.as_object().cloned().unwrap_or_default();
        // Some documents tell two operations of one path apart by a fragment, or fix a query in it.
        let template = self.path.split('#').next().unwrap_or_default();
        let (template, fixed) = template.split_once('?').unwrap_or((template, ""));
        let escaped = |text| utf8_percent_encode(text, ESCAPED_IN_PATH).to_string();
        let mut request = HttpRequest {
            method: self.method.clone(),
            path: template.to_owned(),
            query: Vec::from_iter((!fixed.is_empty()).then(|| escaped(fixed))),
            headers: HeaderMap::new(),
            body: Bytes::new(),
        };
        for parameter in &self.parameters {
            match unused.shift_remove(&parameter.argument).filter(|value| !value.is_null()) {
                Some(value) => parameter.write(value, &mut request)?,
                None if parameter.is_required => {
                    return Err(refuse(&parameter.argument, "is required"));
                }
                None => {}
            }
        }
        request.path = utf8_percent_encode(&request.path, ESCAPED_IN_PATH).to_string();
        if let Some(body) = &self.body {
            body.write(&mut unused, &mut request)?;
        }
        match unused.keys().next() {
            Some(unknown) => Err(refuse(unknown, "is not one that this tool takes")),
            None => Ok(request),
        }
    }
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A list's items, or an object's keys and values in turn.
fn joined(value: &Value, separator: char) -> String {
    let texts: Vec<String> = match value {
        Value::Array(items) => items.iter().map(as_text).collect(),
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, field)| [key.clone(), as_text(field)]).collect()
        }
        _ => return as_text(value),
    };
    texts.join(&separator.to_string())
}

fn pair(name: &str, text: &str) -> String {
    format!("{}={}", percent_encoded(name), percent_encoded(text))
}

/// The pairs for `value`, with brackets around the keys and positions that lead into it.
fn add_deep(name: &str, value: &Value, pairs: &mut Vec<String>) {
    let mut add = |key: &str, inner| add_deep(&format!("{name}[{key}]"), inner, pairs);
    match value {
        Value::Null => {}
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, item)| add(&at.to_string(), item))
        }
        Value::Object(fields) => fields.iter().for_each(|(key, field)| add(key, field)),
        _ => pairs.push(pair(name, &as_text(value))),
    }
}

impl Parameter {
    fn write(&self, value: Value, request: &mut HttpRequest) -> Result<(), InvalidRequest> {
        let value = if self.is_json { value.to_string().into() } else { value };
        match (&self.place, &value) {
            (Place::Path, _) => {
                let segment = path_segment(&joined(&value, ',')).ok_or_else(|| {
                    refuse(&self.argument, "cannot be empty, or lead out of its path")
                })?;
                request.path = request.path.replace(&format!("{{{}}}", self.name), &segment);
            }
            (Place::Header(name), _) => {
                let text = HeaderValue::from_bytes(joined(&value, ',').as_bytes())
                    .map_err(|_| refuse(&self.argument, "cannot hold a line break"))?;
                request.headers.insert(name, text);
            }
            (Place::Query(Style::Deep), _) => add_deep(&self.name, &value, &mut request.query),
            (Place::Query(Style::Exploded), Value::Array(items)) => {
                request.query.extend(items.iter().map(|item| pair(&self.name, &as_text(item))));
            }
            (Place::Query(Style::Exploded), Value::Object(fields)) => {
                request.query.extend(fields.iter().map(|(key, field)| pair(key, &as_text(field))));
            }
            (Place::Query(Style::Joined(separator)), _) => {
                request.query.push(pair(&self.name, &joined(&value, *separator)));
            }
            (Place::Query(Style::Exploded), _) => {
                request.query.push(pair(&self.name, &as_text(&value)))
            }
        }
        Ok(())
    }
}

impl Body {
    fn write(
        &self,
        unused: &mut Map<String, Value>,
        request: &mut HttpRequest,
    ) -> Result<(), InvalidRequest> {
        let value = match &self.argument {
            Some(name) => match unused.shift_remove(name) {
                Some(value) => value,
                None if self.is_required => return Err(refuse(name, "is required")),
                None => return Ok(()),
            },
            None if unused.is_empty() && !self.is_required => return Ok(()),
            None => std::mem::take(unused).into(),
        };
        request.body = match self.encoding {
            Encoding::Json => value.to_string(),
            Encoding::Text => as_text(&value),
            Encoding::Form | Encoding::DeepForm => form(&value, self.encoding),
        }
        .into();
        request.headers.extend(self.media_type.parse().map(|kind| (CONTENT_TYPE, kind)));
        Ok(())
    }
}

/// A list of plain values repeats its name, and anything deeper takes brackets.
fn form(value: &Value, encoding: Encoding) -> String {
    let is_plain =
        |item: &Value| encoding == Encoding::Form && !item.is_object() && !item.is_array();
    let mut pairs = Vec::new();
    for (name, field) in value.as_object().into_iter().flatten() {
        match field.as_array().filter(|items| items.iter().all(is_plain)) {
            Some(items) => pairs.extend(items.iter().map(|item| pair(name, &as_text(item)))),
            None => add_deep(name, field, &mut pairs),
        }
    }
    pairs.join("&")
}
