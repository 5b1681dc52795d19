//! What may be wrong with the gateway itself, for the dashboard's first screen.

use std::time::Duration;

use axum::Json;
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::timeout;
use usher_ledger::totals::bucket_of;
use usher_pipeline::Services;
use usher_store::ReplicaState;
use usher_store::time::ago_ms;
use utoipa::ToSchema;

use super::State;

const STORE_WAIT: Duration = Duration::from_secs(2);
const RECENT: Duration = Duration::from_mins(30);
const EARLIER: Duration = Duration::from_hours(7 * 24);
/// Fewer unrouted requests than this are chance.
const FEWEST_UNROUTED: i64 = 10;
/// The least rise in their share that is worth a look.
const LEAST_RISE: f64 = 0.1;

#[derive(Serialize, ToSchema)]
pub(super) struct Overview {
    is_store_up: bool,
    /// Null if the policy has no Redis.
    is_redis_up: Option<bool>,
    /// Whether the policy file has an edit that is not in force.
    is_policy_refused: bool,
    /// Whether the triggers are still being embedded, so that only names and rules route.
    is_indexing: bool,
    dead_replicas: usize,
    /// Null if the store does not answer.
    unrouted: Option<UnroutedTrend>,
}

/// Of the requests that were routed by meaning, those that no skill fitted.
#[derive(Serialize, ToSchema)]
struct UnroutedTrend {
    /// When `recent` began. `earlier` is the week before that.
    #[schema(value_type = String, format = DateTime)]
    since: Timestamp,
    recent: UnroutedShare,
    earlier: UnroutedShare,
    is_rising: bool,
}

#[derive(Default, Serialize, ToSchema)]
struct UnroutedShare {
    requests: i64,
    unrouted: i64,
}

impl UnroutedShare {
    fn share(&self) -> f64 {
        self.unrouted as f64 / self.requests.max(1) as f64
    }
}

async fn unrouted(services: &Services) -> anyhow::Result<UnroutedTrend> {
    let since_ms = bucket_of(ago_ms(RECENT));
    let [mut recent, mut earlier] = <[UnroutedShare; 2]>::default();
    for (start_ms, counts, _) in services.store.routing_history(ago_ms(EARLIER)..i64::MAX).await? {
        let share = if start_ms < since_ms { &mut earlier } else { &mut recent };
        share.requests += counts.decisions;
        share.unrouted += counts.unrouted;
    }
    let is_rising =
        recent.unrouted >= FEWEST_UNROUTED && recent.share() >= earlier.share() + LEAST_RISE;
    Ok(UnroutedTrend { since: Timestamp::from_millisecond(since_ms)?, recent, earlier, is_rising })
}

/// The state of the stores, the policy, the replicas and routing
///
/// It answers during an outage of the store too.
#[utoipa::path(get, path = "/api/overview", operation_id = "overview", tag = "status", responses((status = OK, body = Overview)))]
pub(super) async fn show(admin: State) -> Json<Overview> {
    let services = &admin.services;
    Json(Overview {
        is_store_up: services.is_store_up(),
        is_redis_up: services.is_redis_up(),
        is_policy_refused: admin.keeper.is_policy_refused(),
        is_indexing: services.snapshot().router.is_indexing(),
        dead_replicas: services.peers.count(ReplicaState::Dead),
        unrouted: timeout(STORE_WAIT, unrouted(services)).await.ok().and_then(Result::ok),
    })
}
