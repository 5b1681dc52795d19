//! Takes an MCP call down the path: on its own connection, or in a task if it must outlive that.

use async_trait::async_trait;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use usher_agents::mcp::write_result;
use usher_agents::message::{Ending, State};
use usher_agents::rpc;
use usher_agents::value::Edit;
use usher_policies::limiter::Slot;

use super::calls::Call;
use super::own_tools;
use super::writer::Writer;
use crate::path::{self, Answer, Claim, Context, Error, Exchange, Job, Kept, Sender, Served};

pub(super) struct Work {
    pub(super) sender: Sender,
    pub(super) slot: Option<Slot>,
    pub(super) call: Call,
    pub(super) writer: Writer,
}

/// A model can mend its arguments only if it is shown the mistake, and hosts show it only results.
pub(super) fn as_tool_error(error: Error, exchange: &mut Exchange<'_>) -> Result<Value, Error> {
    if !matches!(error, Error::BadInput(_) | Error::Invalid(_) | Error::NotFound(_)) {
        return Err(error);
    }
    let result = write_result(&Ending::text(State::Failed, error.to_string()));
    exchange.note_error(error);
    Ok(result)
}

impl Work {
    pub(super) async fn result(
        &mut self,
        context: Context<'_>,
        exchange: &mut Exchange<'_>,
    ) -> Result<Value, Error> {
        let served =
            path::serve(context, &self.sender, &self.call.request, &mut self.writer, exchange)
                .await;
        self.slot = None;
        match served {
            Ok(Served { answer: Answer::Ended(_, Some(mut result)), .. }) => {
                // What a caller may read depends on its key.
                result.set("cacheScope", result.get("cacheScope").map(|_| "private"));
                for item in result.each_mut("contents") {
                    item.set(
                        "uri",
                        item.text("uri").map(|uri| format!("{}{uri}", self.call.uri_prefix)),
                    );
                }
                Ok(result)
            }
            Ok(Served { answer: Answer::Ended(ending, None), .. }) => {
                Ok(own_tools::ask_result(ending, self.call.conversation.take()))
            }
            Ok(_) => Ok(write_result(&Ending::default())),
            Err(error) => as_tool_error(error, exchange),
        }
    }

    /// For work with an idempotency key, which goes on if its caller leaves, and for work whose
    /// question ends the request that it came in, which does not.
    pub(super) async fn detach(
        mut self,
        claim: Option<Claim>,
        context: Context<'_>,
        exchange: &mut Exchange<'_>,
    ) -> Result<(), Error> {
        let stop = CancellationToken::new();
        if claim.is_none() {
            exchange.stop_on(stop.clone());
        }
        let job = |reply| {
            self.writer.may_pause(reply, stop.clone(), context.gateway.draining.clone());
            Detached(self, claim)
        };
        path::detach_with(context, exchange, job).await.inspect_err(|_| stop.cancel())
    }
}

struct Detached(Work, Option<Claim>);

#[async_trait]
impl Job for Detached {
    async fn run(self, context: Context<'_>, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        let Self(mut work, claim) = self;
        let result = work.result(context, exchange).await;
        // A question is no result: its answer comes under the same key.
        let is_question =
            result.as_ref().is_ok_and(|result| result["resultType"] == "input_required");
        if let Some(mut claim) =
            claim.filter(|_| !is_question && (result.is_err() || exchange.has_run()))
        {
            claim.keep(result.as_ref().map(|result| Kept::Result(result.clone())), exchange);
        }
        let mut result = result?;
        let kind = result.text("resultType").unwrap_or("complete").to_owned();
        result.set("resultType", work.writer.is_modern.then_some(kind));
        exchange.send_json(&rpc::response(&work.writer.id, &result)).await
    }
}
