//! Follows a task for a caller that is waiting.

use std::time::Duration;

use tokio::time::timeout;
use usher_agents::message::{self, Ending, Event, Part};

use super::news::Subscription;
use super::{Accepted, Channel, Content, NOT_TAKEN, News, State, Task, Terms, accept};
use crate::gateway::Gateway;
use crate::path::{Answer, Context, Error, Exchange, Failure, Listener, Place, Routed, Served};

/// News comes only from this process, so the store is asked now and then too.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Hears all that happens to a task from the moment that it is made.
pub(crate) struct Follower<'a> {
    gateway: &'a Gateway,
    id: String,
    news: Subscription<'a>,
}

pub(crate) enum Update {
    /// The task as it is, which may be as it was.
    Task(Box<Task>),
    Heard(Event),
}

impl<'a> Follower<'a> {
    pub(crate) fn new(gateway: &'a Gateway, id: &str) -> Self {
        Self { gateway, id: id.to_owned(), news: gateway.tasks.board.subscribe(id) }
    }

    pub(crate) async fn next(&mut self) -> Result<Update, Error> {
        match timeout(POLL_INTERVAL, self.news.next()).await {
            Ok(News::Heard(event)) => Ok(Update::Heard(event)),
            Ok(News::Changed) | Err(_) => {
                Ok(Update::Task(super::load(self.gateway, &self.id).await?.into()))
            }
        }
    }
}

/// Serves a request to a workflow, or the answer to a task's question, as if an agent had it.
pub(crate) async fn attend<'a>(
    context: Context<'a>,
    routed: &Routed<'a>,
    listener: &mut dyn Listener,
    exchange: &mut Exchange<'_>,
) -> Result<Served<'a>, Error> {
    let (gateway, request) = (context.gateway, routed.request());
    let id = routed.answers().unwrap_or(exchange.id()).to_owned();
    let follower = Follower::new(gateway, &id);
    let terms = Terms { is_attended: true, ..Terms::default() };
    let accepted = accept(context, routed, terms, exchange).await;
    if let (Err(error), Some(thread)) = (&accepted, &request.thread) {
        thread.name.update(context, Err(error)).await;
    }
    let (task, notice) = match accepted? {
        Accepted::Outdated(task) => (task, Some(Part::Text(NOT_TAKEN.to_owned()))),
        Accepted::Started(_) => {
            if request.chat.stream {
                exchange.keep_alive();
            }
            let followed = follow(follower, request.chat.stream, listener, exchange).await;
            let has_left = matches!(followed, Err(Error::CallerLeft | Error::Canceled));
            if has_left && routed.answers().is_none() {
                drop(super::cancel(gateway, &id, None).await);
            }
            (followed?, None)
        }
    };
    exchange.note_task(task.spent().usage(), task.spent().cost(), task.call.attempts > 0);
    let mut ending = ending_of(gateway, &task).await?;
    ending.parts.splice(..0, notice);
    Channel::Conversation.note_shown(gateway, &task).await;
    if request.chat.stream {
        listener.hear_whole(&ending, exchange).await?;
    }
    let (answer, target) = (Answer::Ended(ending, None), routed.target().clone());
    Ok(Served { answer, target, place: Place::default() })
}

async fn follow(
    mut follower: Follower<'_>,
    streams: bool,
    listener: &mut dyn Listener,
    exchange: &mut Exchange<'_>,
) -> Result<Task, Error> {
    loop {
        match exchange.wait(follower.next()).await {
            Ok(Ok(Update::Task(task))) if !task.state().is_active() => return Ok(*task),
            Ok(Ok(Update::Heard(event @ Event::Progress(_)))) if streams => {
                listener.hear(event, exchange).await?
            }
            // The run waits out an outage of the store, and so does its caller.
            Ok(Ok(_) | Err(Error::Unavailable(_))) => {}
            // A retry would start a second run.
            Err(Error::Unavailable(_)) => {
                let cause = format!("the gateway is stopping; task {} will go on", follower.id);
                return Err(Failure::new(503, "stopped", cause).into());
            }
            Ok(Err(error)) | Err(error) => return Err(error),
        }
    }
}

/// What a task that is no longer active has to say.
pub(super) async fn ending_of(gateway: &Gateway, task: &Task) -> Result<Ending, Error> {
    let state = match (task.state(), &task.outcome.error) {
        (State::Failed | State::Rejected, Some(failure)) => return Err(failure.clone().into()),
        (state, _) if state.is_paused() => message::State::InputRequired,
        _ => message::State::Completed,
    };
    let canceled = || Failure::new(409, "stopped", "the task was cancelled");
    let output = task.outcome.output.as_ref().ok_or_else(canceled)?;
    Ok(Ending { state, ..Content::load(gateway, output).await?.into_ending() })
}
