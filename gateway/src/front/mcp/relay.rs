//! Takes what a caller says to the replica that has its call, and brings the reply back.

use std::sync::Arc;

use bytes::BytesMut;
use http::{HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::sessions::{Paused, Registered, Waiting, has_ended};
use crate::gateway::Gateway;
use crate::path::{Error, Exchange, Frame};
use crate::replicas::Message;

/// Each `address` is that of a wait in the recipient's memory.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Relayed {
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
pub(crate) struct WholeReply {
    status: u16,
    headers: Vec<(String, String)>,
    body: String,
}

impl Relayed {
    /// Returns whether anything here was waiting for it.
    pub(crate) fn deliver(self, gateway: &Arc<Gateway>) -> bool {
        let sessions = &gateway.sessions;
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
                gateway.detached.spawn(send_reply(Arc::clone(gateway), paused, reply_to));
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
    gateway: Arc<Gateway>,
    paused: Option<Paused>,
    (replica, address): (String, String),
) {
    let most = gateway.snapshot().policy.edge.buffers.body;
    let reply = match &paused {
        Some(paused) => collect(paused, most).await,
        None => None,
    };
    let is_whole = reply.is_some();
    let sent = gateway.peers.send(&replica, Message::Mcp(Relayed::Reply { address, reply })).await;
    if let Some(paused) = paused.filter(|_| !is_whole || sent.is_err()) {
        paused.stop.cancel();
    }
}

async fn collect(paused: &Paused, most_bytes: u64) -> Option<WholeReply> {
    let (mut frames, mut reply) = (paused.reply.lock().await, WholeReply::default());
    let mut body = BytesMut::new();
    while body.len() as u64 <= most_bytes {
        match frames.recv().await? {
            Frame::Head(status, headers, _) => {
                let text = |(name, value): (&HeaderName, &HeaderValue)| {
                    Some((name.to_string(), value.to_str().ok()?.to_owned()))
                };
                (reply.status, reply.headers) =
                    (status.as_u16(), headers.iter().filter_map(text).collect());
            }
            Frame::Body(bytes, is_last) => {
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
    gateway: &Arc<Gateway>,
    replica: &str,
    (address, id, params): (String, Value, Value),
    exchange: &mut Exchange<'_>,
) -> Result<(), Error> {
    let (own_address, (waiter, reply)) = (Uuid::now_v7().to_string(), oneshot::channel());
    let _waiting = Registered::new(gateway, own_address.clone(), Waiting::Reply(waiter));
    let reply_to = (gateway.peers.id.clone(), own_address);
    gateway
        .peers
        .send(replica, Message::Mcp(Relayed::Retry { address, id, params, reply_to }))
        .await?;
    let replied = async {
        tokio::select! {
            reply = reply => reply.ok().flatten(),
            () = gateway.peers.gone(replica) => None,
        }
    };
    let WholeReply { status, headers, body } =
        exchange.wait(replied).await?.ok_or_else(has_ended)?;
    let header = |(name, value): (String, String)| {
        Some((name.parse::<HeaderName>().ok()?, value.parse().ok()?))
    };
    let headers = headers.into_iter().filter_map(header).collect();
    let status = StatusCode::from_u16(status).unwrap_or_default();
    exchange.pass_on(status, headers, body.into()).await
}
