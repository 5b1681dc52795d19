//! Puts the router's question to the judge agent, on the caller's account.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::time::Instant;
use usher_agents::buffer::Buffer;
use usher_agents::message::{Part, Speaker, Turn};
use usher_agents::openai::{self, ChatRequest, completion_text};
use usher_policies::Usd;
use usher_router::{Judge, JudgePrompt, Stage};

use super::{
    Answer, CallerLeft, Context, Downstream, Error, Exchange, Request, Sender, Work, dispatch,
};
use crate::ledger::Kind;
use crate::telemetry::Span;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct AgentJudge<'a> {
    context: Context<'a>,
    sender: &'a Sender,
    user: Option<&'a str>,
    request_id: Arc<str>,
    span: &'a Span,
    /// It is asked again if the caller may not use its choice.
    questions: AtomicU32,
    cost: Mutex<Option<Usd>>,
}

impl<'a> AgentJudge<'a> {
    pub(super) fn new(
        context: Context<'a>,
        sender: &'a Sender,
        request: &'a ChatRequest,
        request_id: &Arc<str>,
        span: &'a Span,
    ) -> Self {
        Self {
            context,
            sender,
            user: request.user.as_deref(),
            request_id: Arc::clone(request_id),
            span,
            questions: AtomicU32::new(0),
            cost: Mutex::new(None),
        }
    }

    /// What it cost, if it was asked and has a price.
    pub(super) fn cost(&self) -> Option<Usd> {
        *self.cost.lock()
    }
}

#[async_trait]
impl Judge for AgentJudge<'_> {
    async fn ask(&self, prompt: JudgePrompt) -> Option<String> {
        let snapshot = self.context.snapshot;
        let config = snapshot.policy.routing.judge.as_ref()?;
        let target = snapshot.router.find(&config.agent)?;
        let turns = [(Speaker::System, prompt.system), (Speaker::User, prompt.user)]
            .map(|(speaker, text)| Turn { speaker, parts: vec![Part::Text(text)] });
        let request = Request::chat(ChatRequest::from_turns(&turns, "auto", false).ok()?);
        let work = Work {
            kind: Kind::Judge,
            sender: self.sender,
            user: self.user,
            request: &request,
            target,
            instead_of: None,
            stage: Stage::Judge,
            score: 1.0,
            is_tool_call: false,
            version: None,
            attempt: self.questions.fetch_add(1, Ordering::Relaxed),
            began: Instant::now(),
            tried: Vec::new(),
        };

        let mut asker = Asker;
        let exchange = &mut Exchange::within(
            self.context,
            Arc::clone(&self.request_id),
            self.span.clone(),
            &mut asker,
        );
        exchange.progress.deadline =
            Some(Instant::now() + config.timeout.unwrap_or(DEFAULT_TIMEOUT));
        let result = dispatch(self.context, work, None, &mut (), exchange).await;
        if let Some(cost) = exchange.cost() {
            let mut sum = self.cost.lock();
            *sum = Some(cost + sum.unwrap_or_default());
        }
        match result.map(|served| served.answer) {
            Ok(Answer::Chat(openai::Answer::Whole(completion))) => completion_text(&completion),
            Ok(_) => None,
            Err(error) => {
                let cause = if matches!(error, Error::Deadline) {
                    Some("it missed its deadline".to_owned())
                } else {
                    error.for_log()
                };
                tracing::warn!(request_id = &*self.request_id, cause, "the judge gave no answer");
                None
            }
        }
    }
}

/// The router as a caller. It takes only a whole answer.
struct Asker;

#[async_trait]
impl Downstream for Asker {
    async fn read_body(&mut self, buffer: Buffer) -> Result<Bytes, Error> {
        Ok(buffer.finish())
    }

    async fn start(
        &mut self,
        _: StatusCode,
        _: HeaderMap,
        _: Option<usize>,
    ) -> Result<(), CallerLeft> {
        Err(CallerLeft)
    }

    async fn write(&mut self, _: Bytes, _: bool) -> Result<(), CallerLeft> {
        Err(CallerLeft)
    }

    async fn closed(&mut self) {
        std::future::pending().await
    }
}
