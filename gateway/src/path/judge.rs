//! Puts the router's question to the judge agent, on the caller's account.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use tokio::time::{Instant, sleep_until};
use usher_agents::Link;
use usher_agents::buffer::Buffer;
use usher_agents::openai::{self, ChatRequest, completion_text};
use usher_policies::Usd;
use usher_router::{Judge, JudgePrompt, Stage};

use super::{
    Answer, CallerLeft, Context, Downstream, Error, Exchange, Request, Sender, Work, dispatch,
};
use crate::ledger::Kind;
use crate::telemetry::Span;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_OUTPUT_CAP: u64 = 32;

pub(super) struct AgentJudge<'a> {
    context: Context<'a>,
    sender: &'a Sender,
    user: Option<&'a str>,
    request_id: Arc<str>,
    span: &'a Span,
    cost: OnceLock<Usd>,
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
            cost: OnceLock::new(),
        }
    }

    /// What it cost, if it was asked and has a price.
    pub(super) fn cost(&self) -> Option<Usd> {
        self.cost.get().copied()
    }
}

#[async_trait]
impl Judge for AgentJudge<'_> {
    async fn ask(&self, prompt: JudgePrompt) -> Option<String> {
        let snapshot = self.context.snapshot;
        let config = snapshot.policy.routing.judge.as_ref()?;
        let target = snapshot.router.find(&config.agent)?;
        let cap = config.max_tokens.map_or(DEFAULT_OUTPUT_CAP, |cap| cap.get().into());
        let site = snapshot.policy.agents[target.agent_index].pool.sites.first()?;
        let Link::OpenAi(agent) = &*site.link else { return None };
        let request = Request::chat(agent.prompt(&prompt.system, &prompt.user, cap).ok()?);
        let work = Work {
            kind: Kind::Judge,
            sender: self.sender,
            user: self.user,
            request: &request,
            target,
            stage: Stage::Judge,
            score: 1.0,
            is_tool_call: false,
            version: None,
            attempt: 0,
            began: Instant::now(),
            tried: Vec::new(),
        };

        let mut asker = Impatient(Instant::now() + config.timeout.unwrap_or(DEFAULT_TIMEOUT));
        let exchange = &mut Exchange::within(
            self.context,
            Arc::clone(&self.request_id),
            self.span.clone(),
            &mut asker,
        );
        let result = dispatch(self.context, work, None, &mut (), exchange).await;
        exchange.cost().map(|cost| self.cost.set(cost));
        match result.map(|served| served.answer) {
            Ok(Answer::Chat(openai::Answer::Whole(completion))) => completion_text(&completion),
            Ok(_) => None,
            Err(error) => {
                let cause = if matches!(error, Error::CallerLeft) {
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

/// The router as a caller. It takes only a whole answer, and leaves at its deadline.
struct Impatient(Instant);

#[async_trait]
impl Downstream for Impatient {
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
        sleep_until(self.0).await;
    }
}
