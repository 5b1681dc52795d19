//! One operation: where each argument of its tool goes.

use http::{HeaderName, Method};
use serde_json::{Value, json};

use super::Entry;
use super::schema::Document;
use crate::value::Edit;

const MAX_DESCRIPTION_BYTES: usize = 2000;
/// OpenAPI says to ignore the first three, and the rest frame a message or belong to one hop.
const RESERVED_HEADERS: [&str; 14] = [
    "accept",
    "authorization",
    "content-type",
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "cookie",
    "expect",
    "host",
    "proxy-authorization",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// How an operation is called.
#[derive(Debug, PartialEq)]
pub struct Operation {
    pub(super) method: Method,
    /// With `{name}` for each of its parameters.
    pub(super) path: String,
    pub(super) parameters: Vec<Parameter>,
    pub(super) body: Option<Body>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Parameter {
    pub(super) name: String,
    /// The tool's name for it, which differs where two share one.
    pub(super) argument: String,
    pub(super) place: Place,
    pub(super) is_required: bool,
    /// Whether its value is sent as JSON.
    pub(super) is_json: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Place {
    Path,
    Header(HeaderName),
    Query(Style),
}

/// How a list or an object is written in a query.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Style {
    /// One pair for each item.
    Exploded,
    Joined(char),
    /// `name[key]=value`.
    Deep,
}

#[derive(Debug, PartialEq)]
pub(super) struct Body {
    pub(super) media_type: String,
    pub(super) encoding: Encoding,
    /// The argument that holds it. With none, every argument that is no parameter is a field of it.
    pub(super) argument: Option<String>,
    pub(super) is_required: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Encoding {
    Json,
    Form,
    /// A form whose lists take brackets too, as Stripe's do.
    DeepForm,
    Text,
}

impl Operation {
    /// Also returns its tool. An error is the cause.
    pub(super) fn read(
        document: Document<'_>,
        entry: &Entry<'_>,
        own_headers: &[&str],
        max_values: usize,
    ) -> Result<(Self, Value), String> {
        let mut input = json!({"type": "object", "properties": {}});
        let mut parameters = Vec::new();
        let stated = stated_parameters(document, entry)?;
        for stated in &stated {
            let Some(mut parameter) = read_parameter(stated, own_headers)? else { continue };
            if input["properties"].get(&parameter.name).is_some() {
                parameter.argument =
                    format!("{}_{}", stated.text("in").unwrap_or_default(), parameter.name);
            }
            let content = stated["content"].as_object().and_then(|kinds| kinds.values().next());
            let schema = &content.unwrap_or(stated)["schema"];
            let mut schema = document.inline(schema, max_values / 4);
            if let Some(description) = stated.text("description") {
                schema.set("description", description);
            }
            add_argument(&mut input, &parameter.argument, schema, parameter.is_required);
            parameters.push(parameter);
        }
        // Many documents leave these to be inferred from the path.
        for name in entry.path.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)) {
            if !parameters.iter().any(|known| known.place == Place::Path && known.name == name) {
                add_argument(&mut input, name, json!({"type": "string"}), true);
                let (name, argument) = (name.to_owned(), name.to_owned());
                parameters.push(Parameter {
                    name,
                    argument,
                    place: Place::Path,
                    is_required: true,
                    is_json: false,
                });
            }
        }
        let body = read_body(document, entry, &mut input, max_values)?;
        let operation =
            Self { method: entry.method.clone(), path: entry.path.to_owned(), parameters, body };
        Ok((operation, tool(entry, input)))
    }
}

fn tool(entry: &Entry<'_>, input: Value) -> Value {
    let mut texts: Vec<&str> =
        ["summary", "description"].iter().filter_map(|key| entry.operation.text(key)).collect();
    texts.dedup();
    let mut description = match texts.is_empty() {
        true => format!("{} {}", entry.method, entry.path),
        false => texts.join("\n\n"),
    };
    description.truncate(description.floor_char_boundary(MAX_DESCRIPTION_BYTES));
    json!({
        "name": entry.name,
        "description": description,
        "inputSchema": input,
        "annotations": {
            "readOnlyHint": entry.method.is_safe(),
            "idempotentHint": entry.method.is_idempotent(),
        },
    })
}

fn add_argument(input: &mut Value, name: &str, schema: Value, is_required: bool) {
    input["properties"].set(name, if schema.is_object() { schema } else { json!({}) });
    if is_required {
        input.push("required", name.into());
    }
}

/// An operation's own replace those of its path.
fn stated_parameters<'a>(
    document: Document<'a>,
    entry: &Entry<'a>,
) -> Result<Vec<&'a Value>, String> {
    let mut stated: Vec<&Value> = Vec::new();
    for given in entry.path_item.each("parameters").iter().chain(entry.operation.each("parameters"))
    {
        let given = document.follow(given).ok_or("a parameter's `$ref` is not in this document")?;
        stated.retain(|known| known["name"] != given["name"] || known["in"] != given["in"]);
        stated.push(given);
    }
    Ok(stated)
}

/// `None` for one that is not the caller's to give.
fn read_parameter(stated: &Value, own_headers: &[&str]) -> Result<Option<Parameter>, String> {
    let name = stated.text("name").ok_or("a parameter has no `name`")?;
    let place = match (stated.text("in"), stated.text("style")) {
        (Some("path"), None | Some("simple")) => Place::Path,
        (Some("path"), Some(style)) => {
            return Err(format!("a path parameter has the style `{style:.32}`"));
        }
        (Some("query"), Some("deepObject")) => Place::Query(Style::Deep),
        (Some("query"), style) => Place::Query(match (style, stated["explode"].as_bool()) {
            (_, Some(true)) | (None | Some("form"), None) => Style::Exploded,
            (Some("spaceDelimited"), _) => Style::Joined(' '),
            (Some("pipeDelimited"), _) => Style::Joined('|'),
            _ => Style::Joined(','),
        }),
        (Some("header"), _) => {
            let header = HeaderName::try_from(name).map_err(|_| "a header's name is not valid")?;
            let is_own = |own: &&str| own.eq_ignore_ascii_case(name);
            if RESERVED_HEADERS.iter().chain(own_headers).any(is_own) {
                return Ok(None);
            }
            Place::Header(header)
        }
        _ => return Ok(None),
    };
    Ok(Some(Parameter {
        name: name.to_owned(),
        argument: name.to_owned(),
        is_required: stated["required"] == true || place == Place::Path,
        is_json: stated["content"].is_object(),
        place,
    }))
}

fn encoding_of(media_type: &str) -> Option<Encoding> {
    match media_type.split(';').next()?.trim() {
        kind if kind.ends_with("json") || kind == "*/*" => Some(Encoding::Json),
        "application/x-www-form-urlencoded" => Some(Encoding::Form),
        kind => (kind.starts_with("text/") || kind.ends_with("xml")).then_some(Encoding::Text),
    }
}

/// One object for an `allOf` of objects, which is how documents extend a body.
fn merged(schema: Value) -> Value {
    let parts: Vec<Value> = schema.each("allOf").iter().cloned().map(merged).collect();
    let is_plain = |part: &Value| part["properties"].is_object() && !has_alternatives(part);
    if parts.is_empty() || !parts.iter().all(is_plain) {
        return schema;
    }
    let mut whole = schema.clone();
    whole.remove("allOf");
    whole.set("properties", json!({}));
    for part in parts.iter().chain([&schema]) {
        for (name, field) in part["properties"].as_object().into_iter().flatten() {
            whole["properties"].set(name, field.clone());
        }
    }
    let required = parts.iter().flat_map(|part| part.each("required"));
    required.for_each(|name| whole.push("required", name.clone()));
    whole
}

fn has_alternatives(schema: &Value) -> bool {
    ["allOf", "anyOf", "oneOf"].iter().any(|key| schema.get(key).is_some())
}

/// Adds the body to the tool's `input`: its fields if it is an object, as models write those best.
fn read_body<'a>(
    document: Document<'a>,
    entry: &Entry<'a>,
    input: &mut Value,
    max_values: usize,
) -> Result<Option<Body>, String> {
    let Some(stated) = entry.operation.get("requestBody").filter(|_| !entry.method.is_safe())
    else {
        return Ok(None);
    };
    let stated = document.follow(stated).ok_or("its body's `$ref` is not in this document")?;
    let is_required = stated["required"] == true;
    let kinds = stated["content"].as_object().into_iter().flatten();
    let usable = kinds.filter_map(|(kind, content)| Some((encoding_of(kind)?, kind, content)));
    let Some((encoding, kind, content)) =
        usable.min_by_key(|(encoding, kind, _)| (*encoding, kind.len()))
    else {
        let has_any = stated["content"].as_object().is_some_and(|kinds| !kinds.is_empty());
        return if has_any {
            Err("its body is not JSON, a form or text".to_owned())
        } else {
            Ok(None)
        };
    };
    let schema = match encoding {
        Encoding::Text => json!({"type": "string"}),
        _ => merged(document.inline(&content["schema"], max_values)),
    };
    let is_free = |name: &String| input["properties"].get(name).is_none();
    let is_simple = !has_alternatives(&schema);
    let fields = schema["properties"]
        .as_object()
        .filter(|all| is_simple && !all.is_empty() && all.keys().all(is_free));
    let argument = match fields {
        Some(fields) => {
            for (name, field) in fields {
                let is_needed =
                    is_required && schema.each("required").iter().any(|one| one == name);
                add_argument(input, name, field.clone(), is_needed);
            }
            None
        }
        None => {
            let name = if is_free(&"body".to_owned()) { "body" } else { "request_body" };
            add_argument(input, name, schema, is_required);
            Some(name.to_owned())
        }
    };
    let mut styles = content["encoding"].as_object().into_iter().flat_map(|fields| fields.values());
    let is_deep = encoding == Encoding::Form && styles.any(|field| field["style"] == "deepObject");
    let encoding = if is_deep { Encoding::DeepForm } else { encoding };
    let media_type = if kind.contains('*') { "application/json".to_owned() } else { kind.clone() };
    Ok(Some(Body { media_type, encoding, argument, is_required }))
}
