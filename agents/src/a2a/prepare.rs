//! Puts a request in the form of an A2A message.

use serde_json::{Value, json};
use usher_protocol::value::Edit;
use usher_protocol::{A2aSend, InvalidRequest, Message, Protocol, Request, Speaker, Wire, a2a};
use uuid::Uuid;

use crate::Preparation;

pub(super) fn prepare(
    request: &Request,
    preparation: &Preparation<'_>,
) -> Result<Request, InvalidRequest> {
    let messages = request.plain_messages(Protocol::A2a)?;
    let last = messages.iter().rposition(|message| message.speaker == Speaker::User);
    let last = last.ok_or_else(|| InvalidRequest::new("an A2A agent needs a user message"))?;
    let mut send = match &request.wire {
        Wire::A2a(send) => send.clone(),
        _ => {
            let id = Uuid::now_v7().to_string();
            let params = json!({"message": a2a::message(&id, a2a::USER, &messages[last].parts)});
            A2aSend { params, ..A2aSend::default() }
        }
    };
    let mut message = send.params.remove("message");
    let affinity = preparation.affinity.as_ref();
    message.set("contextId", affinity.and_then(|known| known.context.as_deref()));
    message.set("taskId", affinity.and_then(|known| known.task.as_deref()));
    let own = send.references.iter().filter(|(agent, _)| agent == preparation.agent);
    let own: Vec<_> = own.map(|(_, id)| id.as_str()).collect();
    message.set("referenceTaskIds", Some(own).filter(|ids| !ids.is_empty()));

    // An agent that holds the conversation has heard all that came before.
    if message.text("contextId").is_none() && message.text("taskId").is_none() {
        let others = messages[..last].iter().chain(&messages[last + 1..]).cloned();
        let instructions = preparation.instructions.map(Message::system);
        let before = a2a::transcript(&instructions.into_iter().chain(others).collect::<Vec<_>>());
        let parts = before.iter().map(a2a::write_part).chain(message.each("parts").iter().cloned());
        message.set("parts", parts.collect::<Value>());
    }
    let sent = Message::user(a2a::read_parts(&message).flatten().collect());
    send.params.set("message", message);
    Ok(Request::new(vec![sent], None, false, Wire::A2a(send)))
}
