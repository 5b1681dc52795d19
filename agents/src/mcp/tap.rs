//! Gives each call what a server says about it, in order. Callers may share a session, so whatever
//! cannot be traced to one call reaches none.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use http::HeaderMap;
use rmcp::ErrorData;
use rmcp::model::{
    ClientConfig, ClientJsonRpcMessage, ClientResult, CustomResult, GetExtensions, GetMeta,
    Implementation, JsonRpcMessage, ProgressToken, ProtocolVersion, RequestId,
    ServerJsonRpcMessage, ServerNotification, ServerRequest,
};
use rmcp::service::{
    InboundStreamOrigin, NotificationContext, RequestContext, RoleClient, Service,
};
use rmcp::transport::Transport;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use usher_protocol::memory::RequestMemory;

use super::ServerMessage;
use crate::{Notice, Question};

/// A server need not honour a cancellation, so for this long an abandoned call may still ask.
const AFTERLIFE: Duration = Duration::from_secs(120);
/// With more calls than this, abandoned ones are forgotten sooner.
const MAX_OPEN: usize = 1000;
/// A server that has not taken this many replies gets no more, or its pings would fill the memory.
const MAX_UNSENT_REPLIES: usize = 64;

pub(super) const WRONG_ID: &str = "its result bears another id than the call's";

/// Some servers write a number back as text.
pub(super) fn is_same_id(one: &RequestId, other: &RequestId) -> bool {
    one.to_string() == other.to_string()
}

pub(super) fn wrong_id_error(id: RequestId) -> ServerJsonRpcMessage {
    ServerJsonRpcMessage::error(ErrorData::internal_error(WRONG_ID, None), Some(id))
}

/// Rides on a request through rmcp.
#[derive(Clone)]
pub(super) struct Tap {
    pub(super) messages: mpsc::Sender<ServerMessage>,
    /// For this request alone.
    pub(super) headers: HeaderMap,
    /// Whose call it is.
    pub(super) owner: Arc<str>,
    /// Weak, since a tap may outlast its call.
    pub(super) memory: Weak<RequestMemory>,
}

struct Open {
    id: RequestId,
    token: Option<ProgressToken>,
    tap: Tap,
    /// When its caller was first seen to have left.
    abandoned: Option<Instant>,
}

pub(super) struct Tapped<T> {
    transport: T,
    /// Those that the server has not answered.
    calls: Vec<Open>,
    is_stale: Arc<AtomicBool>,
    /// That of the latest request. rmcp counts them up.
    last_id: i64,
    /// Each reply to the server has a clone, until that reply is sent.
    unsent_replies: Arc<()>,
}

impl<T> Tapped<T> {
    pub(super) fn new(transport: T, is_stale: Arc<AtomicBool>) -> Self {
        Self { transport, calls: Vec::new(), is_stale, last_id: 0, unsent_replies: Arc::default() }
    }

    /// Fails the one call that can be meant by an answer to no request, which would else wait in vain.
    fn replace_stray(&mut self, message: &mut ServerJsonRpcMessage) {
        let id = match message {
            JsonRpcMessage::Response(sent) => Some(&sent.id),
            JsonRpcMessage::Error(sent) => sent.id.as_ref(),
            _ => return,
        };
        let number = id.and_then(|id| id.to_string().parse::<i64>().ok());
        if number.is_some_and(|number| (0..=self.last_id).contains(&number)) {
            return;
        }
        self.forget_abandoned();
        if let Some(call) = self.lone_call() {
            match message {
                JsonRpcMessage::Error(sent) => sent.id = Some(call.id.clone()),
                _ => *message = wrong_id_error(call.id.clone()),
            }
        }
    }

    fn on_notification(&self, notification: &ServerNotification) {
        match notification {
            ServerNotification::ProgressNotification(progress) => {
                let token = Some(&progress.params.progress_token);
                if let Some(call) = self.calls.iter().find(|call| call.token.as_ref() == token) {
                    drop(
                        call.tap.messages.try_send(ServerMessage::Notice(Notice::Progress(json!(
                            progress.params
                        )))),
                    );
                }
            }
            ServerNotification::ToolListChangedNotification(_)
            | ServerNotification::PromptListChangedNotification(_)
            | ServerNotification::ResourceListChangedNotification(_) => {
                self.is_stale.store(true, Relaxed);
            }
            _ => {}
        }
    }

    /// Over HTTP, a request comes on its call's stream. Over stdio, only a lone call can be meant.
    fn asker(&mut self, request: &ServerRequest) -> Option<Tap> {
        self.forget_abandoned();
        let call = match request.extensions().get::<InboundStreamOrigin>() {
            Some(InboundStreamOrigin::OutboundRequest(id)) => {
                self.calls.iter().find(|call| call.id == *id)
            }
            _ => self.lone_call(),
        };
        call.map(|call| call.tap.clone())
    }

    /// Calls that its own caller abandoned do not count, since their questions are no secret to it.
    fn lone_call(&self) -> Option<&Open> {
        let lone = self.calls.iter().find(|call| call.abandoned.is_none())?;
        let is_harmless = |other: &Open| {
            other.id == lone.id || (other.abandoned.is_some() && other.tap.owner == lone.tap.owner)
        };
        self.calls.iter().all(is_harmless).then_some(lone)
    }

    fn forget_abandoned(&mut self) {
        self.calls.retain_mut(|call| {
            !call.tap.messages.is_closed()
                || call.abandoned.get_or_insert_with(Instant::now).elapsed() < AFTERLIFE
        });
        if self.calls.len() > MAX_OPEN {
            let oldest = self.calls.iter().position(|call| call.abandoned.is_some());
            oldest.map(|position| self.calls.remove(position));
        }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Tapped<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send + 'static {
        if let JsonRpcMessage::Request(sent) = &message
            && let RequestId::Number(number) = sent.id
        {
            self.last_id = self.last_id.max(number);
        }
        if let JsonRpcMessage::Request(sent) = &message
            && let Some(tap) = sent.request.extensions().get::<Tap>()
        {
            self.forget_abandoned();
            let token = sent.request.get_meta().get_progress_token();
            self.calls.push(Open { id: sent.id.clone(), token, tap: tap.clone(), abandoned: None });
        }
        let is_reply = matches!(message, JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_));
        let is_dropped = is_reply && Arc::strong_count(&self.unsent_replies) > MAX_UNSENT_REPLIES;
        let counted = (is_reply && !is_dropped).then(|| Arc::clone(&self.unsent_replies));
        let sending = (!is_dropped).then(|| self.transport.send(message));
        async move {
            let _counted = counted;
            OptionFuture::from(sending).await.unwrap_or(Ok(()))
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let mut message = self.transport.receive().await;
        message.iter_mut().for_each(|message| self.replace_stray(message));
        match &mut message {
            Some(JsonRpcMessage::Notification(sent)) => self.on_notification(&sent.notification),
            Some(JsonRpcMessage::Request(sent)) => {
                self.asker(&sent.request).map(|tap| sent.request.extensions_mut().insert(tap));
            }
            Some(JsonRpcMessage::Response(sent)) => self.calls.retain(|call| call.id != sent.id),
            Some(JsonRpcMessage::Error(sent)) => {
                self.calls.retain(|call| Some(&call.id) != sent.id.as_ref())
            }
            None => self.is_stale.store(true, Relaxed),
        }
        message
    }

    fn close(&mut self) -> impl Future<Output = Result<(), Self::Error>> + Send {
        self.transport.close()
    }
}

/// Usher as a server's client. It passes each question on to the call that it is about.
pub(super) struct Client {
    /// Whether it asks for the last revision that has sessions.
    pub(super) is_legacy: bool,
}

impl Service<RoleClient> for Client {
    async fn handle_request(
        &self,
        request: ServerRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        if matches!(request, ServerRequest::PingRequest(_)) {
            return Ok(ClientResult::empty(()));
        }
        let (answer, answered) = oneshot::channel();
        let question = ServerMessage::Question(Question { request: json!(request), answer });
        drop(context.extensions.get::<Tap>().map(move |tap| tap.messages.try_send(question)));
        let unanswered = |_| ErrorData::invalid_request("the caller cannot be asked this", None);
        answered.await.map(|result| CustomResult(result).into()).map_err(unanswered)
    }

    async fn handle_notification(
        &self,
        _: ServerNotification,
        _: NotificationContext<RoleClient>,
    ) -> Result<(), ErrorData> {
        Ok(())
    }

    /// Roots are left out: a server would take one caller's for everyone's.
    fn get_info(&self) -> ClientConfig {
        let capabilities = serde_json::from_value(json!({"elicitation": {}, "sampling": {}}));
        let usher = Implementation::new("usher", env!("CARGO_PKG_VERSION"));
        let mut info = ClientConfig::new(capabilities.unwrap_or_default(), usher);
        if self.is_legacy {
            info.protocol_version = ProtocolVersion::V_2025_11_25;
        }
        info
    }
}
