//! What revisions before 2026-07-28 expect a session to hold. A session's id itself says what its
//! client can be asked for, so no request fails for a session that was forgotten.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use usher_agents::mcp::{CLIENT_CAPABILITIES, LOG_LEVEL};
use usher_agents::rpc::{INVALID_PARAMS, RpcError};
use usher_agents::value::Edit;
use usher_policies::Identity;
use uuid::Uuid;

use super::relay::{self, Relayed, WholeReply};
use crate::choices::key;
use crate::gateway::Gateway;
use crate::owner::Owner;
use crate::path::{self, Context, Error, Exchange, Reply, SESSION_HEADER};
use crate::replicas::Message;

const CAPABILITIES: [&str; 3] = ["elicitation", "sampling", "roots"];
const FIRST_MODERN_REVISION: &[u8] = b"2026-07-28";
const OWN_STATE: &str = "usher:";
const REMEMBERED_LEVELS: usize = 10_000;

pub(crate) struct Sessions {
    /// Each belongs to a request in flight, which removes it.
    waiting: Mutex<HashMap<String, Waiting>>,
    pub(super) log_levels: Cache<String, Value>,
}

pub(super) enum Waiting {
    /// For the caller's answer to a server's request.
    Answer(oneshot::Sender<Value>),
    /// For the caller to cancel it.
    Call(CancellationToken),
    /// For the caller to repeat its request, with the answer. It takes the new id and parameters.
    Retry(Paused, oneshot::Sender<(Value, Value)>),
    /// For the reply of a call that is on another replica.
    Reply(oneshot::Sender<Option<WholeReply>>),
}

/// A call whose server is waiting for an answer.
pub(super) struct Paused {
    pub(super) reply: Arc<Reply>,
    pub(super) stop: CancellationToken,
}

impl Default for Sessions {
    fn default() -> Self {
        Self { waiting: Mutex::default(), log_levels: Cache::new(REMEMBERED_LEVELS) }
    }
}

impl Sessions {
    pub(super) fn take(&self, address: &str) -> Option<Waiting> {
        self.waiting.lock().remove(address)
    }

    pub(super) fn resume(&self, address: &str, id: Value, params: Value) -> Option<Paused> {
        let Waiting::Retry(paused, retry) = self.take(address)? else { return None };
        drop(retry.send((id, params)));
        Some(paused)
    }
}

pub(super) fn has_ended() -> RpcError {
    RpcError::new(INVALID_PARAMS, "the call of this `requestState` has ended")
}

/// The process that made a ticket, which is a question's id or a `requestState`.
fn issuer(ticket: &Value) -> Option<&str> {
    ticket.as_str()?.strip_prefix(OWN_STATE)?.split(':').next()
}

/// Ends a wait when dropped.
pub(super) struct Registered(Arc<Gateway>, String);

impl Registered {
    pub(super) fn new(gateway: &Arc<Gateway>, address: String, waiting: Waiting) -> Self {
        gateway.sessions.waiting.lock().insert(address.clone(), waiting);
        Self(Arc::clone(gateway), address)
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.0.sessions.waiting.lock().remove(&self.1);
    }
}

/// A caller's session, as its headers tell it.
pub(super) struct Session<'a> {
    context: Context<'a>,
    id: Option<&'a str>,
    pub(super) mailbox: Mailbox,
}

/// Where one session's waits are kept. No other caller or session can reach them.
#[derive(Clone)]
pub(super) struct Mailbox(Arc<Gateway>, String);

impl Mailbox {
    fn address(&self, kind: &str, id: &Value) -> String {
        key([self.1.as_str(), kind, &id.to_string()])
    }

    fn register(&self, address: String, waiting: Waiting) -> Registered {
        Registered::new(&self.0, address, waiting)
    }

    fn new_ticket(&self) -> Value {
        format!("{OWN_STATE}{}:{}", self.0.peers.id, Uuid::now_v7()).into()
    }

    /// Also returns the `requestState` that leads back to the call.
    pub(super) fn await_retry(
        &self,
        paused: Paused,
    ) -> (Registered, Value, oneshot::Receiver<(Value, Value)>) {
        let (state, (retry, retried)) = (self.new_ticket(), oneshot::channel());
        (
            self.register(self.address("retry", &state), Waiting::Retry(paused, retry)),
            state,
            retried,
        )
    }

    /// Also returns the id for the question.
    pub(super) fn await_answer(&self) -> (Registered, Value, oneshot::Receiver<Value>) {
        let (id, (answer, answered)) = (self.new_ticket(), oneshot::channel());
        (self.register(self.address("answer", &id), Waiting::Answer(answer)), id, answered)
    }
}

impl<'a> Session<'a> {
    pub(super) fn of(context: Context<'a>, identity: &Identity) -> Self {
        let id = context.headers.get(SESSION_HEADER).and_then(|id| id.to_str().ok());
        let mailbox = Mailbox(
            Arc::clone(context.gateway),
            Owner::from(identity).conversation_key(id.unwrap_or_default()),
        );
        Self { context, id, mailbox }
    }

    pub(super) fn new_id(capabilities: &Value) -> String {
        let declared = CAPABILITIES.iter().filter(|name| capabilities[name].is_object());
        declared.fold(Uuid::now_v7().simple().to_string(), |id, name| format!("{id}.{name}"))
    }

    pub(super) fn is_modern(&self) -> bool {
        self.context
            .headers
            .get("mcp-protocol-version")
            .is_some_and(|version| version.as_bytes() >= FIRST_MODERN_REVISION)
    }

    pub(super) fn is_named(&self) -> bool {
        self.id.is_some() && !self.is_modern()
    }

    /// Adds to a request's `_meta` what 2026-07-28 has there, and earlier revisions in the session.
    pub(super) fn complete_meta(&self, meta: &mut Value) {
        if !self.is_modern() {
            let declared = self
                .id
                .into_iter()
                .flat_map(|id| id.split('.'))
                .filter(|name| CAPABILITIES.contains(name));
            meta.set(
                CLIENT_CAPABILITIES,
                declared.map(|name| (name, json!({}))).collect::<Value>(),
            );
            meta.set(
                LOG_LEVEL,
                self.context
                    .gateway
                    .sessions
                    .log_levels
                    .get(&self.mailbox.1)
                    .unwrap_or_else(|| json!("info")),
            );
        }
        // A server's task could not be fetched through Usher.
        let mut capabilities = meta.remove(CLIENT_CAPABILITIES);
        capabilities.remove("tasks");
        capabilities
            .each_mut("extensions")
            .iter_mut()
            .for_each(|all| drop(all.remove("io.modelcontextprotocol/tasks")));
        meta.set(CLIENT_CAPABILITIES, capabilities);
    }

    pub(super) async fn set_log_level(&self, level: &Value) {
        let relayed =
            || Relayed::LogLevel { session: self.mailbox.1.clone(), level: level.clone() };
        relayed().deliver(self.context.gateway);
        drop(self.context.gateway.peers.broadcast(Message::Mcp(relayed())).await);
    }

    /// Without a session, two clients of one key could cancel each other's calls.
    pub(super) fn cancellable(
        &self,
        id: &Value,
        exchange: &mut Exchange<'_>,
    ) -> Option<Registered> {
        let stop = self.is_named().then(CancellationToken::new)?;
        exchange.stop_on(stop.clone());
        Some(self.mailbox.register(self.mailbox.address("call", id), Waiting::Call(stop)))
    }

    pub(super) async fn cancel(&self, id: &Value) -> Result<(), Error> {
        let relayed = || Relayed::Cancel { address: self.mailbox.address("call", id) };
        if !self.is_named() || relayed().deliver(self.context.gateway) {
            return Ok(());
        }
        self.context.gateway.peers.broadcast(Message::Mcp(relayed())).await
    }

    /// `result` is `null` where the caller answered with an error.
    pub(super) async fn deliver(&self, id: &Value, result: Value) -> Result<(), Error> {
        let gateway = self.context.gateway;
        let answer = Relayed::Answer { address: self.mailbox.address("answer", id), result };
        match issuer(id).filter(|issuer| *issuer != gateway.peers.id) {
            Some(replica) => gateway.peers.send(replica, Message::Mcp(answer)).await?,
            None => _ = answer.deliver(gateway),
        }
        Ok(())
    }

    /// If its `requestState` is Usher's own, answers this request from the call that it goes on
    /// with, and returns true.
    pub(super) async fn resume(
        &self,
        id: &Value,
        params: &Value,
        exchange: &mut Exchange<'_>,
    ) -> Result<bool, Error> {
        let (gateway, state) = (self.context.gateway, &params["requestState"]);
        let Some(issuer) = issuer(state) else { return Ok(false) };
        let (address, id, params) =
            (self.mailbox.address("retry", state), id.clone(), params.clone());
        if issuer != gateway.peers.id && gateway.peers.are_possible() {
            relay::retry_at(gateway, issuer, (address, id, params), exchange).await?;
        } else {
            let paused = gateway.sessions.resume(&address, id, params).ok_or_else(has_ended)?;
            path::attach(&paused.reply, exchange).await.inspect_err(|_| paused.stop.cancel())?;
        }
        Ok(true)
    }
}
