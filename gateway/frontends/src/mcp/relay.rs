//! Takes what a caller says to the replica that has its call, and brings the reply back.

use std::sync::Arc;

use bytes::BytesMut;
use http::{HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use usher_pipeline::replicas::PeerMessage;
use usher_pipeline::{Error, Services};
use uuid::Uuid;

use super::sessions::{Paused, Registered, Waiting, has_ended};
use crate::mcp::Sessions;
use crate::reply::{Chunk, Reply};

/// Each `address` is that of a wait in the recipient's memory.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Relayed {
    Answer {
        address: String,
        result: Value,
    },
    Cancel {
        address: String,
    },
    LogLevel {
        session: String,
        level: Value,
    },
    Retry {
        address: String,
        id: Value,
        params: Value,
        reply_to: (String, String),
    },
    /// `None` if the call has ended.
    Reply {
        address: String,
        reply: Option<WholeReply>,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct WholeReply {
    status: u16,
    headers: Vec<(String, String)>,
    body: String,
}

impl From<Relayed> for PeerMessage {
    fn from(relayed: Relayed) -> Self {
        Self::Mcp(json!(relayed))
    }
}

impl Sessions {
    /// Takes what another replica has relayed.
    pub(crate) fn receive(self: &Arc<Self>, relayed: Value) {
        if let Ok(relayed) = serde_json::from_value::<Relayed>(relayed) {
            relayed.deliver(self);
        }
    }
}

impl Relayed {
    /// Returns whether anything here was waiting for it.
    pub(super) fn deliver(self, sessions: &Sessions) -> bool {
        let services = &sessions.services;
        match self {
            Self::Answer { address, result } => {
                let Some(Waiting::Answer(answer)) = sessions.take(&address) else { return false };
                drop(answer.send(result));
            }
            Self::Cancel { address } => {
                let Some(Waiting::Call(stop)) = sessions.take(&address) else { return false };
                stop.cancel();
            }
            Self::LogLevel { session, level } => sessions.log_levels.insert(session, level),
            Self::Retry { address, id, params, reply_to } => {
                let paused = sessions.resume(&address, id, params);
                services.shutdown.detached.spawn(send_reply(
                    Arc::clone(services),
                    paused,
                    reply_to,
                ));
            }
            Self::Reply { address, reply } => {
                let Some(Waiting::Reply(waiter)) = sessions.take(&address) else { return false };
                drop(waiter.send(reply));
            }
        }
        true
    }
}

async fn send_reply(
    services: Arc<Services>,
    paused: Option<Paused>,
    (replica, address): (String, String),
) {
    let most = services.snapshot().policy.edge.buffers.body;
    let reply = match &paused {
        Some(paused) => collect(paused, most).await,
        None => None,
    };
    let is_whole = reply.is_some();
    let sent = services.peers.send(&replica, Relayed::Reply { address, reply }.into()).await;
    if let Some(paused) = paused.filter(|_| !is_whole || sent.is_err()) {
        paused.stop.cancel();
    }
}

async fn collect(paused: &Paused, most_bytes: u64) -> Option<WholeReply> {
    let mut chunks = paused.output.lock().await;
    let mut reply = WholeReply::default();
    let mut body = BytesMut::new();
    while body.len() as u64 <= most_bytes {
        match chunks.recv().await? {
            Chunk::Head(status, headers, _) => {
                let text = |(name, value): (&HeaderName, &HeaderValue)| {
                    Some((name.to_string(), value.to_str().ok()?.to_owned()))
                };
                (reply.status, reply.headers) =
                    (status.as_u16(), headers.iter().filter_map(text).collect());
            }
            Chunk::Body { bytes, is_last } => {
                body.extend_from_slice(&bytes);
                if is_last {
                    return Some(WholeReply {
                        body: String::from_utf8(body.into()).ok()?,
                        ..reply
                    });
                }
            }
        }
    }
    None
}

/// Goes on with a call that is paused on `replica`, and gives the caller its reply.
pub(super) async fn retry_at(
    sessions: &Arc<Sessions>,
    replica: &str,
    (address, id, params): (String, Value, Value),
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    let services = &sessions.services;
    let own_address = Uuid::now_v7().to_string();
    let (waiter, relayed) = oneshot::channel();
    let _waiting = Registered::new(sessions, own_address.clone(), Waiting::Reply(waiter));
    let reply_to = (services.peers.id.clone(), own_address);
    services.peers.send(replica, Relayed::Retry { address, id, params, reply_to }.into()).await?;
    let replied = async {
        tokio::select! {
            whole = relayed => whole.ok().flatten(),
            () = services.peers.gone(replica) => None,
        }
    };
    let WholeReply { status, headers, body } = reply.wait(replied).await?.ok_or_else(has_ended)?;
    let header = |(name, value): (String, String)| {
        Some((name.parse::<HeaderName>().ok()?, value.parse().ok()?))
    };
    let headers = headers.into_iter().filter_map(header).collect();
    let status = StatusCode::from_u16(status).unwrap_or_default();
    reply.pass_on(status, headers, body.into()).await
}
