//! Whether a message is a repeat of an earlier one.

use serde_json::{Value, json};
use usher_pipeline::{Claimed, Error, IdempotencyKey, Owner, Sender, StoredResponse};
use usher_protocol::number::canonical;
use usher_protocol::value::Edit;

use crate::a2a::tasks::A2aCaller;
use crate::reply::Reply;

const PROTOCOL: &str = "a2a";

/// Takes the request's `Idempotency-Key`, or else its message's id.
pub(super) async fn claim(
    caller: A2aCaller<'_>,
    sender: &Sender,
    target: Option<&str>,
    message: &Value,
    is_background: bool,
    reply: &mut Reply<'_>,
) -> Result<Claimed, Error> {
    let owner = Owner::from(&sender.identity);
    if let Some(key) = IdempotencyKey::header(caller.context.headers) {
        let body =
            canonical(json!([target, message["parts"], message["taskId"], message["contextId"]]));
        return reply
            .claim(IdempotencyKey::new(owner, PROTOCOL, &key, body.as_bytes()), is_background)
            .await;
    }
    // An agent that delegates may pass one message on to several others.
    let address = json!([target, message["taskId"], message["messageId"]]).to_string();
    let mut key = owner.shared_repeat_key(PROTOCOL, &address);
    if let Some(scope) = scope_of(sender, message)
        && !was_kept_under(caller, &key, message).await?
    {
        let id = message.text("messageId").unwrap_or_default();
        key = owner.repeat_key(PROTOCOL, id, &[&address, &scope]);
    }
    // A repeat gets the first result whatever else it says, so no body is compared.
    reply.claim(IdempotencyKey::for_any_body(key), is_background).await
}

/// What else a repeat must share, where one identity stands for many people. They may all count
/// their messages from 1, and an agent may pass their ids on.
fn scope_of(sender: &Sender, message: &Value) -> Option<String> {
    if sender.identity.visitor.is_some() {
        return Some(canonical(json!([
            message["parts"],
            message["contextId"],
            message["metadata"]
        ])));
    }
    sender.identity.caller.acts_as.as_ref().map(|_| sender.person(None).to_string())
}

/// Earlier releases kept a result by its message's id alone, so only its task says whose it is.
async fn was_kept_under(caller: A2aCaller<'_>, key: &str, message: &Value) -> Result<bool, Error> {
    let Some(kept) = caller.context.services.idempotency.peek(key).await? else { return Ok(false) };
    let live = match kept {
        StoredResponse::Task(id) => caller.task(&id).await.ok(),
        _ => None,
    };
    let task = live.map(|live| live.task().0).unwrap_or_default();
    let first = task.each("history").iter().find(|sent| sent["messageId"] == message["messageId"]);
    let parts = |message: &Value| canonical(message["parts"].clone());
    Ok(first.map_or(caller.identity.visitor.is_none(), |first| parts(first) == parts(message)))
}
