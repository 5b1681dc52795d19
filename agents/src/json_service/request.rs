//! Fills a service's templates. A caller's text only ever becomes a value.

use http::{HeaderMap, HeaderValue};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use usher_policies::backend::HttpService;
use usher_policies::template::Template;
use usher_protocol::openapi::{path_segment, percent_encoded};
use usher_protocol::{
    InvalidRequest, Message, Part, Protocol, Request, Speaker, Wire, data_of, text_of,
};
use uuid::Uuid;

use crate::Preparation;

pub(super) fn prepare(
    service: &HttpService,
    request: &Request,
    preparation: &Preparation<'_>,
) -> Result<Request, InvalidRequest> {
    let messages = request.plain_messages(Protocol::Http)?;
    let last = messages.iter().rfind(|message| message.speaker == Speaker::User);
    let last = last.ok_or_else(|| InvalidRequest::new("an HTTP agent needs a user message"))?;
    if last.parts.iter().any(|part| matches!(part, Part::File(_))) {
        return Err(InvalidRequest::new("a file cannot be sent to an HTTP agent"));
    }
    let skills = preparation.instructions.map(Message::system);
    let all = || skills.iter().chain(messages.iter());
    let system = all().filter(|message| message.speaker == Speaker::System);
    let instructions: Vec<String> = system.map(|message| text_of(&message.parts)).collect();
    let known = preparation.affinity.as_ref().and_then(|known| known.context.clone());
    let own_id = || service.reply.conversation.is_none().then(|| Uuid::now_v7().to_string());
    let values = json!({
        "text": text_of(&last.parts),
        "data": data_of(&last.parts),
        "messages": all().map(write_message).collect::<Value>(),
        "instructions": Some(instructions.join("\n\n")).filter(|text| !text.is_empty()),
        "conversation": known.or_else(own_id),
        "user": preparation.user,
        "skill": preparation.skill,
    });
    let sent = Filled::new(service, &values)?
        .body
        .map_or_else(|| last.parts.clone(), |body| vec![Part::Data(body)]);
    Ok(Request::new(vec![Message::user(sent)], None, false, Wire::Http(values)))
}

fn write_message(message: &Message) -> Value {
    let role = match message.speaker {
        Speaker::System => "system",
        Speaker::User | Speaker::Tool => "user",
        Speaker::Agent => "assistant",
    };
    json!({"role": role, "content": text_of(&message.parts)})
}

/// A request, without the service's credentials.
pub(super) struct Filled {
    /// With its query.
    pub(super) path: String,
    pub(super) headers: HeaderMap,
    pub(super) body: Option<Value>,
}

impl Filled {
    pub(super) fn new(service: &HttpService, values: &Value) -> Result<Self, InvalidRequest> {
        let segment = |text: &str| {
            let cause = "this agent takes a value in its path, which cannot be empty or hold `..`";
            path_segment(text).ok_or_else(|| InvalidRequest::new(cause))
        };
        let mut path = Template::fill_text(&service.path, values, segment)?;
        if let Some(query) = &service.query {
            path.push('?');
            path += &Template::fill_text(query.expose_secret(), values, |text| {
                Ok::<_, InvalidRequest>(percent_encoded(text))
            })?;
        }
        let mut headers = HeaderMap::new();
        for (name, template) in &service.headers {
            let filled = Template::fill_text(template.expose_secret(), values, |text| {
                Ok::<_, InvalidRequest>(text.to_owned())
            })?;
            let mut value = HeaderValue::from_bytes(filled.trim().as_bytes()).map_err(|_| {
                InvalidRequest::new(format_args!(
                    "this agent's header `{name}` cannot hold a line break"
                ))
            })?;
            value.set_sensitive(true);
            if !value.is_empty() {
                headers.insert(name, value);
            }
        }
        Ok(Self { path, headers, body: service.body.as_ref().map(|body| body.fill_from(values)) })
    }
}
