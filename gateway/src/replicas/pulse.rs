//! Tells the other processes that this one is alive, and acts on their news.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::MutexGuard;
use tokio::time::sleep;

use super::fencing::keep_fencing;
use super::messages;
use super::silence::Silences;
use crate::gateway::{Gateway, STORE_POLL_INTERVAL};
use crate::store::{News, Replica, ReplicaState};

const BEAT_INTERVAL: Duration = Duration::from_secs(1);

/// Starts sharing budgets and locks. On SQLite that ends once the result has been dropped and no
/// other process is left.
pub(crate) async fn join(gateway: &Gateway) -> Result<MutexGuard<'_, ()>> {
    let company = gateway.peers.company.lock().await;
    gateway.peers.are_possible.store(true, SeqCst);
    beat(gateway).await?;
    declare_holdings(gateway).await?;
    note_listed(gateway, gateway.store.news(gateway.peers.id.clone()).await?.replicas);
    Ok(company)
}

/// Returns whether the others already counted this process as alive.
async fn beat(gateway: &Gateway) -> Result<bool> {
    let is_leaving = gateway.leaving.is_cancelled();
    let replica = Replica {
        id: gateway.peers.id.clone(),
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        state: if is_leaving { ReplicaState::Leaving } else { ReplicaState::Live },
        seen_ms: Timestamp::now().as_millisecond(),
    };
    let sent = Instant::now();
    let was_alive = gateway.store.beat(replica).await?;
    *gateway.peers.last_beat.lock() = sent;
    Ok(was_alive)
}

/// Puts in the store what the work in flight holds, and what it has noted.
async fn declare_holdings(gateway: &Gateway) -> Result<()> {
    gateway.limiter.local.start_leasing().await?;
    gateway.peers.declare_locks().await
}

pub(crate) async fn keep_in_touch(gateway: &Arc<Gateway>) {
    tokio::join!(
        keep_beating(gateway),
        keep_listening(gateway),
        keep_replaying(gateway),
        keep_fencing(gateway),
        gateway.peers.keep_unlocking(&gateway.ledger),
    );
}

async fn keep_beating(gateway: &Gateway) {
    let (peers, mut was_written_off) = (&gateway.peers, false);
    loop {
        // A process that is leaving says so at once, so that another takes the lead.
        tokio::select! {
            () = sleep(BEAT_INTERVAL) => {}
            () = gateway.leaving.cancelled(), if !gateway.leaving.is_cancelled() => {}
        }
        if !peers.are_possible() || part_if_alone(gateway).await {
            continue;
        }
        if beat(gateway).await.is_ok_and(|was_alive| !was_alive) {
            tracing::warn!("the other replicas had taken this one for dead");
            was_written_off = true;
        }
        was_written_off = was_written_off && declare_holdings(gateway).await.is_err();
    }
}

/// After an upgrade on SQLite, the process that is left keeps its budgets in memory again.
async fn part_if_alone(gateway: &Gateway) -> bool {
    let (peers, store) = (&gateway.peers, &gateway.store);
    let Some(_company) = peers.company.try_lock().ok().filter(|_| !store.is_shared()) else {
        return false;
    };
    let is_alone = |news: News| news.replicas.iter().all(|replica| replica.id == peers.id);
    if !store.news(peers.id.clone()).await.is_ok_and(is_alone) {
        return false;
    }
    gateway.limiter.local.stop_leasing();
    // After a failure, the next round tries again.
    let has_left = store.leave(peers.id.clone()).await.is_ok();
    peers.are_possible.store(!has_left, SeqCst);
    true
}

async fn keep_listening(gateway: &Arc<Gateway>) {
    let (peers, mut silences) = (&gateway.peers, Silences::default());
    loop {
        sleep(STORE_POLL_INTERVAL).await;
        let heard =
            if peers.are_possible() { listen(gateway, &mut silences).await } else { Ok(()) };
        match (peers.is_store_up.swap(heard.is_ok(), SeqCst), heard) {
            (true, Err(error)) => {
                tracing::error!(error = format!("{error:#}"), "the store is not answering");
            }
            (false, Ok(())) => tracing::info!("the store is answering again"),
            _ => {}
        }
    }
}

async fn listen(gateway: &Arc<Gateway>, silences: &mut Silences) -> Result<()> {
    let (id, store) = (&gateway.peers.id, &gateway.store);
    let News { replicas, recalled, has_messages } = store.news(id.clone()).await?;
    gateway.limiter.local.give_up_slices(&recalled);
    for silent in silences.observe(&replicas, Instant::now()) {
        if silent.id != *id && store.declare_dead(silent.id.clone(), silent.seen_ms).await? {
            tracing::warn!(replica = silent.id, host = silent.host, "a replica has died");
        }
    }
    note_listed(gateway, replicas);
    if has_messages { messages::receive(gateway).await } else { Ok(()) }
}

fn note_listed(gateway: &Gateway, replicas: Vec<Replica>) {
    gateway.peers.listed.send_replace(replicas);
    // In an upgrade, the new process soon has all the traffic.
    if gateway.store.is_shared() {
        gateway.limiter.share_among(gateway.peers.count(ReplicaState::Live));
    }
}

async fn keep_replaying(gateway: &Gateway) {
    loop {
        sleep(BEAT_INTERVAL).await;
        if gateway.peers.are_possible() {
            // An outage of the store is reported where it is noticed first.
            drop(gateway.ledger.replay_others().await);
        }
    }
}
