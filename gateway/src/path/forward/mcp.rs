//! A call to an MCP server.

use std::sync::Arc;

use serde_json::{Value, json};
use usher_agents::AgentError;
use usher_agents::mcp::{
    self, CLIENT_CAPABILITIES, McpAgent, Session, SessionOwner, Step, check_result, read_result,
};
use usher_agents::value::Edit;

use super::{Answer, Call};
use crate::path::prepare::CALL_TOOL;
use crate::path::{Error, Native};

/// How often a server may ask for more input within one call.
const MAX_ROUNDS: usize = 10;
/// What MCP carries in `_meta`, since a child process gets no headers.
const PROPAGATED: [&str; 3] = ["traceparent", "tracestate", "baggage"];

impl<'a> Call<'a, '_, '_> {
    pub(super) async fn mcp(&mut self, server: &McpAgent) -> Result<Answer<'a>, Error> {
        let sender = self.attempt.work.sender;
        let user = sender.session_key(self.attempt.work.user);
        let owner =
            SessionOwner { caller: &sender.identity.caller.account.scope.name, user: &user };
        let session = self.wait(server.session(self.line, owner)).await?;
        let session = session.ok_or_else(|| Error::Busy(Arc::clone(self.attempt.agent.name())))?;
        self.open(false).await?;
        let mut params = self.attempt.prepared.params.take();
        let mut meta = params.remove("_meta");
        for name in PROPAGATED {
            meta.set(name, self.headers.get(name).and_then(|value| value.to_str().ok()));
        }
        if meta[CLIENT_CAPABILITIES].is_null() {
            meta.set(CLIENT_CAPABILITIES, json!({}));
        }
        params.set("_meta", meta);

        let native = &self.attempt.work.request.native;
        let takes_questions = matches!(native, Native::Mcp { is_modern: true, .. });
        for _ in 0..MAX_ROUNDS {
            let mut result = self.round(&session, &user, params.clone()).await?;
            if !matches!(result.text("resultType"), None | Some("complete" | "input_required")) {
                return Err(
                    self.blame(AgentError::Unusable("its `resultType` is not known".to_owned()))
                );
            }
            if takes_questions || result["resultType"] != "input_required" {
                let ending = read_result(&result, &mut self.attempt.meter);
                let is_native = matches!(native, Native::Mcp { .. });
                if !is_native {
                    check_result(&result).map_err(|error| self.blame(error))?;
                }
                self.release(&ending, is_native).await?;
                return Ok(Answer::Ended(ending, is_native.then_some(result)));
            }
            let mut responses = json!({});
            for (name, request) in result["inputRequests"].as_object().into_iter().flatten() {
                let response = self.listener.ask(request.clone(), self.exchange).await?;
                let unanswered = "it needs input that this caller did not give".to_owned();
                responses.set(
                    name,
                    response.ok_or_else(|| self.blame(AgentError::Reported(unanswered)))?,
                );
            }
            params.set("inputResponses", responses);
            params.set("requestState", result.remove("requestState"));
        }
        Err(self.blame(AgentError::Reported(format!("it asked for input {MAX_ROUNDS} times"))))
    }

    async fn round(
        &mut self,
        session: &Session,
        owner: &str,
        params: Value,
    ) -> Result<Value, Error> {
        let method = self.attempt.prepared.method.unwrap_or(CALL_TOOL);
        let sending = session.call(owner, method, params, self.headers.clone(), self.line.timeouts);
        let mut call = self.wait(sending).await?;
        let result = self.steps(&mut call).await;
        call.cancel().await;
        result
    }

    async fn steps(&mut self, call: &mut mcp::Call<'_>) -> Result<Value, Error> {
        loop {
            match self.wait(call.next()).await? {
                Step::Done(result) => return Ok(result),
                Step::Question(question) => {
                    let result = self.listener.ask(question.request, self.exchange).await?;
                    drop(result.map(|result| question.answer.send(result)));
                }
                step if self.attempt.work.request.chat.stream => {
                    self.listener.hear_mcp(step, self.exchange).await?
                }
                _ => {}
            }
        }
    }
}
