//! What an MCP caller hears while its call is under way.

use std::sync::Weak;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use usher_agents::{Frame, Notice, Question};
use usher_pipeline::Error;
use usher_protocol::mcp::{CLIENT_CAPABILITIES, LOG_LEVEL};
use usher_protocol::value::Edit;
use usher_protocol::{Delta, Part, rpc};

use super::sessions::{ClientSession, Mailbox, Paused};
use crate::reply::{ErrorFormat, FrameEncoder, JobOutput, Reply};

/// A person may have to read the question, and fill in a form.
const ANSWER_WAIT: Duration = Duration::from_secs(600);
/// Shorter, since a caller that will never retry has no connection to close.
const RETRY_WAIT: Duration = Duration::from_secs(120);
const LOG_LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

pub(super) struct NoticeEncoder {
    /// That of the request to answer.
    pub(super) id: Value,
    pub(super) is_modern: bool,
    mailbox: Mailbox,
    /// For detached work: its output, and what stops it.
    detached: Option<(Weak<JobOutput>, CancellationToken)>,
    draining: CancellationToken,
    /// `null` unless the caller wants progress.
    token: Value,
    progress: u64,
    least_level: Option<usize>,
    capabilities: Value,
}

fn rank(level: &Value) -> Option<usize> {
    LOG_LEVELS.iter().position(|name| level == name)
}

impl NoticeEncoder {
    pub(super) fn new(session: &ClientSession<'_>, id: &Value, meta: &Value) -> Self {
        Self {
            id: id.clone(),
            is_modern: session.is_modern(),
            detached: None,
            draining: CancellationToken::new(),
            mailbox: session.mailbox.clone(),
            token: meta["progressToken"].clone(),
            progress: 0,
            least_level: rank(&meta[LOG_LEVEL]),
            capabilities: meta[CLIENT_CAPABILITIES].clone(),
        }
    }

    pub(super) fn can_be_asked(&self) -> bool {
        ["elicitation", "sampling"].iter().any(|name| self.capabilities[name].is_object())
    }

    pub(super) fn may_pause(
        &mut self,
        output: Weak<JobOutput>,
        stop: CancellationToken,
        draining: CancellationToken,
    ) {
        self.detached = Some((output, stop));
        self.draining = draining;
    }

    /// Since 2026-07-28, a question is a result, and its answer comes in a new request.
    async fn ask_in_result(
        &mut self,
        request: Value,
        reply: &mut Reply<'_>,
    ) -> Result<Option<Value>, Error> {
        let paused = |(output, stop): &(Weak<JobOutput>, CancellationToken)| {
            Some(Paused { output: output.upgrade()?, stop: stop.clone() })
        };
        let Some(paused) = self.detached.as_ref().and_then(paused) else { return Ok(None) };
        let (_waiting, state, retried) = self.mailbox.await_retry(paused);
        let result = json!({
            "resultType": "input_required",
            "inputRequests": {"question": request},
            "requestState": state,
        });
        reply.send_json(&rpc::response(&self.id, &result)).await?;
        // No retry can reach a gateway that is draining.
        let retried = self.draining.run_until_cancelled(timeout(RETRY_WAIT, retried));
        let Some(Ok(Ok((id, params)))) = reply.wait(retried).await? else {
            return Err(Error::CallerLeft);
        };
        reply.answer_anew(ErrorFormat::Mcp(id.clone()));
        (self.id, self.token) = (id, params["_meta"]["progressToken"].clone());
        Ok(Some(params["inputResponses"]["question"].clone()).filter(Value::is_object))
    }

    async fn send_notice(&mut self, notice: Notice, reply: &mut Reply<'_>) -> Result<(), Error> {
        match notice {
            Notice::Progress(mut params) if !self.token.is_null() => {
                // Each must be further than the last, whoever counted that one.
                self.progress =
                    params["progress"].as_f64().map_or(self.progress, |count| count.ceil() as u64);
                params.set("progressToken", self.token.clone());
                notify("notifications/progress", params, reply).await
            }
            Notice::Log(params)
                if self.least_level.is_some() && rank(&params["level"]) >= self.least_level =>
            {
                notify("notifications/message", params, reply).await
            }
            _ => Ok(()),
        }
    }

    async fn ask(
        &mut self,
        mut request: Value,
        reply: &mut Reply<'_>,
    ) -> Result<Option<Value>, Error> {
        let capability = request.text("method").and_then(|method| method.split('/').next());
        if capability.is_none_or(|capability| self.capabilities[capability].is_null()) {
            return Ok(None);
        }
        if self.is_modern {
            return self.ask_in_result(request, reply).await;
        }
        let (_waiting, id, answered) = self.mailbox.await_answer();
        request.set("jsonrpc", "2.0");
        request.set("id", id);
        reply.send_event(&request, false).await?;
        let answer = reply.wait(timeout(ANSWER_WAIT, answered)).await?;
        Ok(answer.ok().and_then(Result::ok).filter(Value::is_object))
    }
}

async fn notify(method: &str, params: Value, reply: &mut Reply<'_>) -> Result<(), Error> {
    reply.send_event(&json!({"jsonrpc": "2.0", "method": method, "params": params}), false).await
}

#[async_trait]
impl FrameEncoder for NoticeEncoder {
    async fn encode(&mut self, frame: Frame, reply: &mut Reply<'_>) -> Result<(), Error> {
        match frame {
            Frame::Delta(
                Delta::Progress(message) | Delta::Part { part: Part::Text(message), .. },
            ) => {
                let progress =
                    json!({"progress": self.progress.saturating_add(1), "message": message});
                self.send_notice(Notice::Progress(progress), reply).await
            }
            Frame::Notice(notice) => self.send_notice(notice, reply).await,
            Frame::Question(Question { request, answer }) => {
                if let Some(result) = self.ask(request, reply).await? {
                    drop(answer.send(result));
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
