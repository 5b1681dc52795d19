//! `Idempotency-Key`, for requests whose reply is kept as the bytes that were sent.

use async_trait::async_trait;
use usher_pipeline::{Claim, Claimed, Error, IdempotencyKey, Owner, Sender, StoredResponse};
use usher_protocol::Request;

use crate::reply::{Job, Reply};

/// Where a request stands with its key.
pub(crate) enum Keyed {
    /// It is to be run, under this claim if it has a key.
    New(Option<Claim>),
    /// It repeats one that became this task.
    Task(String),
    /// It repeats one whose reply it has now been sent.
    Answered,
}

/// Keys are apart for each `api`.
pub(crate) async fn check(
    api: &str,
    sender: &Sender,
    request: &Request,
    is_background: bool,
    reply: &mut Reply<'_>,
) -> Result<Keyed, Error> {
    let Some(id) = IdempotencyKey::header(reply.context.headers) else {
        return Ok(Keyed::New(None));
    };
    let owner = Owner::new(&sender.identity, request.user.as_deref());
    let body = request.body().map(|body| &body.bytes()[..]).unwrap_or_default();
    let key = IdempotencyKey::new(owner, api, &id, body);
    let (first, is_stream) = match Box::pin(reply.claim(key, is_background)).await? {
        Claimed::First(claim) => return Ok(Keyed::New(Some(claim))),
        Claimed::Repeat(StoredResponse::Task(id)) => return Ok(Keyed::Task(id)),
        Claimed::Repeat(StoredResponse::Whole(body)) => (body, false),
        Claimed::Repeat(StoredResponse::Stream(events)) => (events, true),
        Claimed::Repeat(_) => return Err(Error::Conflict(format!("it was no {api} request"))),
    };
    Box::pin(reply.send_end(first.into(), is_stream)).await?;
    Ok(Keyed::Answered)
}

/// Under a claim, `job` goes on if its caller leaves, so that a repeat finds the result.
pub(crate) async fn run(
    job: impl Job,
    claim: Option<Claim>,
    is_stream: bool,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    match claim {
        Some(claim) => Box::pin(reply.detach(KeyedJob { job, claim, is_stream })).await,
        None => job.run(reply).await,
    }
}

struct KeyedJob<J> {
    job: J,
    claim: Claim,
    is_stream: bool,
}

#[async_trait]
impl<J: Job> Job for KeyedJob<J> {
    async fn run(self, reply: &mut Reply<'_>) -> Result<(), Error> {
        let Self { job, mut claim, is_stream } = self;
        let kind = if is_stream { StoredResponse::Stream } else { StoredResponse::Whole };
        reply.start_copy();
        let result = job.run(reply).await;
        claim.keep(result.as_ref().map(|()| kind(reply.take_copy())), reply.log());
        result
    }
}
