//! Tells the other processes that this one is alive, and acts on their news.

mod failure_detector;
mod fencing;
mod write_off;

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::MutexGuard;
use tokio::time::sleep;
use usher_ledger::{News, ReplicaStore};
use usher_store::{Replica, ReplicaState};

use self::failure_detector::FailureDetector;
use self::fencing::keep_fencing;
use self::write_off::Deaths;
use crate::replicas::PeerMessage;
use crate::{STORE_POLL_INTERVAL, Services};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// Starts sharing budgets and locks. On SQLite that ends once the result has been dropped and no
/// other process is left.
pub async fn join(services: &Services) -> Result<MutexGuard<'_, ()>> {
    let membership = services.peers.membership.lock().await;
    services.peers.are_possible.store(true, SeqCst);
    beat(services).await?;
    declare_holdings(services).await?;
    note_listed(services, services.store.news(services.peers.id.clone()).await?.replicas);
    Ok(membership)
}

/// Returns whether the others already counted this process as alive.
async fn beat(services: &Services) -> Result<bool> {
    let is_leaving = services.shutdown.leaving.is_cancelled();
    let replica = Replica {
        id: services.peers.id.clone(),
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        state: if is_leaving { ReplicaState::Leaving } else { ReplicaState::Live },
        seen_ms: Timestamp::now().as_millisecond(),
    };
    let sent = Instant::now();
    let was_alive = services.store.beat(replica).await?;
    *services.peers.last_heartbeat.lock() = sent;
    Ok(was_alive)
}

/// Puts in the store what the work in flight holds, and what it has noted.
async fn declare_holdings(services: &Services) -> Result<()> {
    services.limiter.local.start_leasing().await?;
    services.peers.declare_locks().await
}

/// `deliver` takes each message that another replica has left for this one.
pub async fn keep_in_touch(services: &Services, deliver: &(dyn Fn(PeerMessage) + Sync)) {
    tokio::join!(
        keep_beating(services),
        keep_listening(services, deliver),
        keep_replaying(services),
        keep_fencing(services),
        services.peers.keep_unlocking(&services.ledger),
    );
}

async fn keep_beating(services: &Services) {
    let (peers, mut was_declared_dead) = (&services.peers, false);
    loop {
        // A process that is leaving says so at once, so that another takes the lead.
        tokio::select! {
            () = sleep(HEARTBEAT_INTERVAL) => {}
            () = services.shutdown.leaving.cancelled(), if !services.shutdown.leaving.is_cancelled() => {}
        }
        if !peers.are_possible() || part_if_alone(services).await {
            continue;
        }
        if beat(services).await.is_ok_and(|was_alive| !was_alive) {
            tracing::warn!("the other replicas had taken this one for dead");
            was_declared_dead = true;
        }
        was_declared_dead = was_declared_dead && declare_holdings(services).await.is_err();
    }
}

/// After an upgrade on SQLite, the process that is left keeps its budgets in memory again.
async fn part_if_alone(services: &Services) -> bool {
    let (peers, store) = (&services.peers, &services.store);
    let Some(_membership) = peers.membership.try_lock().ok().filter(|_| !store.is_shared()) else {
        return false;
    };
    let is_alone = |news: News| news.replicas.iter().all(|replica| replica.id == peers.id);
    if !store.news(peers.id.clone()).await.is_ok_and(is_alone) {
        return false;
    }
    services.limiter.local.stop_leasing();
    // After a failure, the next round tries again.
    let has_left = store.leave(peers.id.clone()).await.is_ok();
    peers.are_possible.store(!has_left, SeqCst);
    true
}

async fn keep_listening(services: &Services, deliver: &(dyn Fn(PeerMessage) + Sync)) {
    let (peers, mut detector) = (&services.peers, FailureDetector::default());
    loop {
        sleep(STORE_POLL_INTERVAL).await;
        let heard = if peers.are_possible() {
            listen(services, &mut detector).await
        } else {
            Ok(Vec::new())
        };
        let heard = heard.map(|messages| messages.into_iter().for_each(deliver));
        match (peers.is_store_up.swap(heard.is_ok(), SeqCst), heard) {
            (true, Err(error)) => {
                tracing::error!(error = format!("{error:#}"), "the store is not answering");
            }
            (false, Ok(())) => tracing::info!("the store is answering again"),
            _ => {}
        }
    }
}

async fn listen(services: &Services, detector: &mut FailureDetector) -> Result<Vec<PeerMessage>> {
    let (id, store) = (&services.peers.id, &services.store);
    let News { replicas, recalled, has_messages } = store.news(id.clone()).await?;
    services.limiter.local.give_up_slices(&recalled);
    for silent in detector.observe(&replicas, Instant::now()) {
        if silent.id != *id && store.declare_dead(silent.id.clone(), silent.seen_ms).await? {
            tracing::warn!(replica = silent.id, host = silent.host, "a replica has died");
        }
    }
    note_listed(services, replicas);
    if has_messages { services.peers.receive().await } else { Ok(Vec::new()) }
}

fn note_listed(services: &Services, replicas: Vec<Replica>) {
    services.peers.listed.send_replace(replicas);
    // In an upgrade, the new process soon has all the traffic.
    if services.store.is_shared() {
        services.limiter.share_among(services.peers.count(ReplicaState::Live));
    }
}

async fn keep_replaying(services: &Services) {
    let mut deaths = Deaths::default();
    loop {
        sleep(HEARTBEAT_INTERVAL).await;
        if services.peers.are_possible() {
            // An outage of the store is reported where it is noticed first.
            drop(services.ledger.replay_others().await);
            drop(deaths.write_off_overdue(services).await);
        }
    }
}
