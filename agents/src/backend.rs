//! The seam towards agents: what a protocol must provide for Usher to call it.

use std::borrow::Cow;
use std::error::Error;

use async_trait::async_trait;
use bytes::Bytes;
use http::HeaderMap;
use serde_json::Value;
use usher_protocol::a2a::{Method, Task};
use usher_protocol::{
    AgentError, Answer, Draft, InvalidRequest, Manifest, Meter, Request, text_of,
};

use crate::http::CallOptions;
use crate::{Affinity, Cancellation, Frame, FrameSender, Interrupt};

/// One endpoint of an agent.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Puts a request in the form that the agent takes, and refuses what it could never take. This
    /// comes before any limit is drawn on, and the result is what the input is estimated from.
    fn prepare<'a>(
        &self,
        request: &'a Request,
        _preparation: &Preparation<'_>,
    ) -> Result<Cow<'a, Request>, InvalidRequest> {
        Ok(Cow::Borrowed(request))
    }

    /// Makes the call. Returning early drops the connection, which is how a call is cancelled.
    async fn call(&self, call: &mut Call<'_>) -> Result<Response, CallError>;

    /// Makes a request that costs nothing, and returns what the agent offers if it says.
    async fn discover(&self, _options: CallOptions<'_>) -> Result<Option<Manifest>, AgentError> {
        Ok(None)
    }

    /// Finds out whether an idle endpoint is there, if it can without a request, which would keep
    /// a service that scales to zero awake.
    async fn reach(&self, options: CallOptions<'_>) -> Result<(), AgentError> {
        self.discover(options).await.map(drop)
    }

    /// Finds out, as far as that costs nothing, whether calls would work.
    async fn check(&self, options: CallOptions<'_>) -> Result<(), AgentError> {
        self.discover(options).await.map(drop)
    }

    /// Whether its manifest may have changed since this was last asked.
    fn take_staleness(&self) -> bool {
        false
    }

    /// Gets or cancels one of the agent's own tasks. `None` if its protocol has none.
    async fn task(
        &self,
        _options: CallOptions<'_>,
        _method: Method,
        _id: &str,
    ) -> Option<Result<Task, AgentError>> {
        None
    }

    /// Ends its sessions, and stops its child processes.
    async fn close(&self) {}
}

/// What routing and the policy add to a request.
#[derive(Debug, Default)]
pub struct Preparation<'a> {
    /// The agent's name.
    pub agent: &'a str,
    /// The skill or tool that was chosen.
    pub skill: Option<&'a str>,
    /// The end user.
    pub user: Option<&'a str>,
    /// The skill's instructions.
    pub instructions: Option<&'a str>,
    /// The tool's argument that takes free text.
    pub text_argument: Option<&'a str>,
    /// Whether the caller itself named the tool, which alone lets its data be arguments.
    pub is_tool_call: bool,
    /// Where the agent has the conversation.
    pub affinity: Option<Affinity>,
}

/// One attempt at one endpoint.
pub struct Call<'a> {
    /// The agent's name.
    pub agent: &'a str,
    /// The request as its caller sent it, which decides the form of the answer.
    pub original: &'a Request,
    /// What [`Backend::prepare`] made of it.
    pub request: &'a Request,
    /// The model to ask for, in place of the request's own.
    pub model: Option<&'a str>,
    /// The output cap that keeps a request with none within its hold.
    pub added_cap: Option<u64>,
    /// Whether a budget relies on the cap.
    pub is_budgeted: bool,
    /// An estimate of the input.
    pub input_tokens: u64,
    /// The headers to send, with the agent's credentials.
    pub headers: HeaderMap,
    /// The caller's headers.
    pub caller_headers: &'a HeaderMap,
    /// Set for an agent that offers tools.
    pub owner: Option<SessionOwner<'a>>,
    /// Whether a background task is sending, which outlasts this process.
    pub is_task: bool,
    /// Whether nothing else waits on it, so that it may go on past its deadline to learn its usage.
    pub may_overrun: bool,
    /// Its connections and its bounds.
    pub options: CallOptions<'a>,
    /// Watches what it uses.
    pub meter: &'a mut Meter,
    /// Where the agent has the conversation, which the call keeps up to date.
    pub affinity: &'a mut Affinity,
    /// What can cut its waits short.
    pub cancellation: &'a Cancellation<'a>,
    /// Takes all of its answer but the end.
    pub frames: &'a FrameSender,
    /// Keeps the ledger in step with it.
    pub observer: &'a mut dyn CallObserver,
}

/// Told of what changes a call's cost.
pub trait CallObserver: Send + Sync {
    /// The request is about to be sent, and must not be unless this succeeds.
    fn sending(&mut self) -> Result<(), Interrupt>;

    /// The agent refused the added cap, and is being sent this one.
    fn cap_changed(&mut self, cap: Option<u64>);
}

/// Whose call it is, for a server that keeps state in sessions.
#[derive(Debug, Clone, Copy, Default)]
pub struct SessionOwner<'a> {
    /// The caller.
    pub caller: &'a str,
    /// One end user, under a name that no other caller's user has.
    pub user: &'a str,
}

impl Call<'_> {
    /// Must succeed before the request is sent.
    pub(crate) async fn open(&mut self, has_tasks: bool) -> Result<(), Interrupt> {
        self.checkpoint().await?;
        // This is the last chance to stop without a charge.
        self.cancellation.wait(async {}).await?;
        self.observer.sending()?;
        self.frames.send(Frame::Started { has_tasks }).await
    }

    pub(crate) async fn checkpoint(&self) -> Result<(), Interrupt> {
        self.frames.send(Frame::Checkpoint(Box::new(self.affinity.clone()))).await
    }

    /// `step` is boxed at once, since each `async fn` that passed it on would have room for a copy.
    pub(crate) fn wait<T>(
        &self,
        step: impl Future<Output = Result<T, AgentError>>,
    ) -> impl Future<Output = Result<T, CallError>> {
        let step = Box::pin(step);
        async move { Ok(self.cancellation.wait(step).await??) }
    }

    /// Whether the caller speaks the agent's own protocol.
    pub(crate) fn is_native(&self) -> bool {
        self.original.speaks_like(self.request)
    }
}

/// The end of a call.
#[derive(Debug)]
pub enum Response {
    /// In the model API that both ends speak: the whole reply, or a stream's last event.
    Raw(Bytes),
    /// In the neutral form, with the result as it came if both ends speak MCP.
    Decoded(Answer, Option<Value>),
}

impl Response {
    /// Its answer, unless that was passed on undecoded.
    pub fn answer(&self) -> Option<&Answer> {
        match self {
            Self::Raw(_) => None,
            Self::Decoded(answer, _) => Some(answer),
        }
    }

    /// What the agent wrote. `None` for a stream that was passed on undecoded.
    pub fn text(&self, request: &Request) -> Option<String> {
        match self {
            Self::Raw(reply) => {
                let mut draft = Draft::default();
                request.api().filter(|_| !request.stream)?.read_reply(reply, &mut draft);
                Some(draft.text()).filter(|text| !text.is_empty())
            }
            Self::Decoded(answer, _) => Some(text_of(&answer.parts)),
        }
    }
}

impl From<Answer> for Response {
    fn from(answer: Answer) -> Self {
        Self::Decoded(answer, None)
    }
}

/// Why a call gave no response.
#[derive(Debug)]
pub enum CallError {
    /// The agent failed, or could not be reached.
    Agent(AgentError),
    /// The wait for it was cut short.
    Interrupted(Interrupt),
    /// The agent has as many sessions as it may.
    Busy,
    /// The error of a backend that is part of the gateway, such as a workflow.
    Other(Box<dyn Error + Send + Sync>),
}

impl From<AgentError> for CallError {
    fn from(error: AgentError) -> Self {
        Self::Agent(error)
    }
}

impl From<Interrupt> for CallError {
    fn from(interrupt: Interrupt) -> Self {
        Self::Interrupted(interrupt)
    }
}
