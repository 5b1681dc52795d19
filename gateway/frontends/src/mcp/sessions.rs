//! What revisions before 2026-07-28 expect a session to hold. A session's id itself says what its
//! client can be asked for, so no request fails for a session that was forgotten.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use usher_pipeline::headers::SESSION_HEADER;
use usher_pipeline::{Context, Error, Owner, Services};
use usher_policies::Identity;
use usher_protocol::mcp::{CLIENT_CAPABILITIES, LOG_LEVEL};
use usher_protocol::rpc::{INVALID_PARAMS, RpcError};
use usher_protocol::value::Edit;
use usher_store::hash_key;
use uuid::Uuid;

use super::relay::{self, Relayed, WholeReply};
use crate::reply::{JobOutput, Reply};

const CAPABILITIES: [&str; 3] = ["elicitation", "sampling", "roots"];
const FIRST_MODERN_REVISION: &[u8] = b"2026-07-28";
const OWN_STATE: &str = "usher:";
const REMEMBERED_LEVELS: usize = 10_000;

pub(crate) struct Sessions {
    pub(super) services: Arc<Services>,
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
    pub(super) output: Arc<JobOutput>,
    pub(super) stop: CancellationToken,
}

impl Sessions {
    pub(crate) fn new(services: &Arc<Services>) -> Self {
        Self {
            services: Arc::clone(services),
            waiting: Mutex::default(),
            log_levels: Cache::new(REMEMBERED_LEVELS),
        }
    }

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
pub(super) struct Registered(Arc<Sessions>, String);

impl Registered {
    pub(super) fn new(sessions: &Arc<Sessions>, address: String, waiting: Waiting) -> Self {
        sessions.waiting.lock().insert(address.clone(), waiting);
        Self(Arc::clone(sessions), address)
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.0.waiting.lock().remove(&self.1);
    }
}

/// A caller's session, as its headers tell it.
pub(super) struct ClientSession<'a> {
    context: Context<'a>,
    id: Option<&'a str>,
    pub(super) mailbox: Mailbox,
}

/// Where one session's waits are kept. No other caller or session can reach them.
#[derive(Clone)]
pub(super) struct Mailbox(Arc<Sessions>, String);

impl Mailbox {
    fn address(&self, kind: &str, id: &Value) -> String {
        hash_key([self.1.as_str(), kind, &id.to_string()])
    }

    fn register(&self, address: String, waiting: Waiting) -> Registered {
        Registered::new(&self.0, address, waiting)
    }

    fn new_ticket(&self) -> Value {
        format!("{OWN_STATE}{}:{}", self.0.services.peers.id, Uuid::now_v7()).into()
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

impl<'a> ClientSession<'a> {
    pub(super) fn of(sessions: &Arc<Sessions>, context: Context<'a>, identity: &Identity) -> Self {
        let id = context.headers.get(SESSION_HEADER).and_then(|id| id.to_str().ok());
        let mailbox = Mailbox(
            Arc::clone(sessions),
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
                self.mailbox.0.log_levels.get(&self.mailbox.1).unwrap_or_else(|| json!("info")),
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
        relayed().deliver(&self.mailbox.0);
        drop(self.context.services.peers.broadcast(relayed().into()).await);
    }

    /// Without a session, two clients of one key could cancel each other's calls.
    pub(super) fn cancellable(&self, id: &Value, reply: &mut Reply<'_>) -> Option<Registered> {
        let stop = self.is_named().then(CancellationToken::new)?;
        reply.stop_on(stop.clone());
        Some(self.mailbox.register(self.mailbox.address("call", id), Waiting::Call(stop)))
    }

    pub(super) async fn cancel(&self, id: &Value) -> Result<(), Error> {
        let relayed = || Relayed::Cancel { address: self.mailbox.address("call", id) };
        if !self.is_named() || relayed().deliver(&self.mailbox.0) {
            return Ok(());
        }
        self.context.services.peers.broadcast(relayed().into()).await
    }

    /// `result` is `null` where the caller answered with an error.
    pub(super) async fn deliver(&self, id: &Value, result: Value) -> Result<(), Error> {
        let services = self.context.services;
        let answer = Relayed::Answer { address: self.mailbox.address("answer", id), result };
        match issuer(id).filter(|issuer| *issuer != services.peers.id) {
            Some(replica) => services.peers.send(replica, answer.into()).await?,
            None => _ = answer.deliver(&self.mailbox.0),
        }
        Ok(())
    }

    /// If its `requestState` is Usher's own, answers this request from the call that it goes on
    /// with, and returns true.
    pub(super) async fn resume(
        &self,
        id: &Value,
        params: &Value,
        reply: &mut Reply<'_>,
    ) -> Result<bool, Error> {
        let (services, state) = (self.context.services, &params["requestState"]);
        let Some(issuer) = issuer(state) else { return Ok(false) };
        let (address, id, params) =
            (self.mailbox.address("retry", state), id.clone(), params.clone());
        if issuer != services.peers.id && services.peers.are_possible() {
            relay::retry_at(&self.mailbox.0, issuer, (address, id, params), reply).await?;
        } else {
            let paused = self.mailbox.0.resume(&address, id, params).ok_or_else(has_ended)?;
            reply.attach(&paused.output).await.inspect_err(|_| paused.stop.cancel())?;
        }
        Ok(true)
    }
}
