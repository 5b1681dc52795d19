//! Whether a message is a repeat of an earlier one.

use serde_json::{Value, json};
use usher_agents::value::Edit;
use usher_policies::Identity;

use super::tasks::LiveTask;
use crate::owner::Owner;
use crate::path::{Claim, Claimed, Context, Error, Exchange, Kept, Sender};

const PROTOCOL: &str = "a2a";

/// Takes the request's `Idempotency-Key`, or else its message's id.
pub(super) async fn claim(
    context: Context<'_>,
    sender: &Sender,
    target: Option<&str>,
    message: &Value,
    is_background: bool,
    exchange: &mut Exchange<'_>,
) -> Result<Claimed, Error> {
    let owner = Owner::from(&sender.identity);
    if let Some(key) = Claim::header(context) {
        let body =
            sorted(json!([target, message["parts"], message["taskId"], message["contextId"]]));
        let name = [PROTOCOL, key.as_str()];
        return Claim::take(context, owner, name, body.as_bytes(), is_background, exchange).await;
    }
    // An agent that delegates may pass one message on to several others.
    let address = json!([target, message["taskId"], message["messageId"]]).to_string();
    let mut key = owner.shared_repeat_key(PROTOCOL, &address);
    if let Some(scope) = scope_of(sender, message)
        && !was_kept_under(context, &sender.identity, &key, message).await?
    {
        let id = message.text("messageId").unwrap_or_default();
        key = owner.repeat_key(PROTOCOL, id, &[&address, &scope]);
    }
    // A repeat gets the first result whatever else it says, so no body is compared.
    Claim::take_key(context, key, b"null", is_background, exchange).await
}

/// What else a repeat must share, where one identity stands for many people. They may all count
/// their messages from 1, and an agent may pass their ids on.
fn scope_of(sender: &Sender, message: &Value) -> Option<String> {
    if sender.identity.visitor.is_some() {
        return Some(sorted(json!([message["parts"], message["contextId"], message["metadata"]])));
    }
    sender.identity.caller.acts_as.as_ref().map(|_| sender.person(None).to_string())
}

/// Earlier releases kept a result by its message's id alone, so only its task says whose it is.
async fn was_kept_under(
    context: Context<'_>,
    identity: &Identity,
    key: &str,
    message: &Value,
) -> Result<bool, Error> {
    let Some(kept) = Claim::peek(context, key).await? else { return Ok(false) };
    let live = match kept {
        Kept::Task(id) => LiveTask::open(context, identity, &id).await.ok(),
        _ => None,
    };
    let task = live.map(|live| live.task().0).unwrap_or_default();
    let first = task.each("history").iter().find(|sent| sent["messageId"] == message["messageId"]);
    Ok(first.map_or(identity.visitor.is_none(), |first| first["parts"] == message["parts"]))
}

/// A repeat need not list its keys in the same order.
fn sorted(mut value: Value) -> String {
    value.sort_all_objects();
    value.to_string()
}
