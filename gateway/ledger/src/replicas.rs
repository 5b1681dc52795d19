//! The queries on replicas that also involve their budget leases or their open attempts.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use usher_limiter::{Balance, Lease};
use usher_policies::{Scope, Spend, Window};
use usher_store::driver::{Access, Db, LockKey, values};
use usher_store::statements::{
    all_replicas, bump_revision, has_messages, is_replica_listed, mark_replica_dead,
    remove_replicas,
};
use usher_store::{Replica, Store};

use crate::leases;

const LISTED_LEASES: u16 = 100;

pub type Decide = Box<dyn FnOnce(Vec<Balance>) -> Vec<Lease> + Send>;

/// What a replica reads with each heartbeat.
pub struct News {
    pub replicas: Vec<Replica>,
    /// The scopes whose slices another replica needs back.
    pub recalled: Vec<Scope>,
    pub has_messages: bool,
}

/// The store's queries on replicas and their leases.
#[async_trait]
pub trait ReplicaStore {
    async fn news(&self, replica: String) -> Result<News>;

    /// Every replica, with its first hundred leases.
    async fn replicas(&self) -> Result<Vec<(Replica, Vec<(Scope, Spend)>)>>;

    /// The same for the ids of those that were written off.
    async fn written_off(&self) -> Result<Vec<(String, Vec<(Scope, Spend)>)>>;

    /// Frees a replica's locks and tasks, unless it has been seen since `seen_ms`. Its leases stay.
    async fn declare_dead(&self, id: String, seen_ms: i64) -> Result<bool>;

    /// Forgets a replica, with its leases and locks, once it is the only process left.
    async fn leave(&self, replica: String) -> Result<()>;

    /// In one transaction, reads a balance for each window and stores the leases that `decide` makes.
    async fn lease(
        &self,
        replica: String,
        windows: Vec<(Scope, Window)>,
        decide: Decide,
    ) -> Result<()>;
}

#[async_trait]
impl ReplicaStore for Store {
    async fn news(&self, replica: String) -> Result<News> {
        let work = move |db: Db<'_>| {
            Ok(News {
                replicas: all_replicas(db)?,
                recalled: leases::recalled(db, &replica)?,
                has_messages: has_messages(db, &replica)?,
            })
        };
        self.on_heartbeat_connection(Access::Autocommit, work).await
    }

    async fn replicas(&self) -> Result<Vec<(Replica, Vec<(Scope, Spend)>)>> {
        self.report(|db| {
            let with_leases = |replica: Replica| {
                leases::of(db, &replica.id, LISTED_LEASES).map(|all| (replica, all))
            };
            all_replicas(db)?.into_iter().map(with_leases).collect()
        })
        .await
    }

    async fn written_off(&self) -> Result<Vec<(String, Vec<(Scope, Spend)>)>> {
        self.report(|db| {
            let with_leases = |id: String| leases::of(db, &id, LISTED_LEASES).map(|all| (id, all));
            leases::written_off(db)?.into_iter().map(with_leases).collect()
        })
        .await
    }

    async fn declare_dead(&self, id: String, seen_ms: i64) -> Result<bool> {
        self.write_exclusive(LockKey::Ledger, move |db| {
            if !mark_replica_dead(db, &id, seen_ms)? {
                return Ok(false);
            }
            let with_nothing_to_release = "DELETE FROM replicas WHERE id = ?1 \
                AND NOT EXISTS (SELECT 1 FROM leases WHERE replica = ?1) \
                AND NOT EXISTS (SELECT 1 FROM open_attempts WHERE replica = ?1)";
            db.execute(with_nothing_to_release, values![&id]).map(|_| true)
        })
        .await
    }

    async fn leave(&self, replica: String) -> Result<()> {
        self.write_exclusive(LockKey::Ledger, move |db| remove(db, Some(&replica))).await
    }

    async fn lease(
        &self,
        replica: String,
        windows: Vec<(Scope, Window)>,
        decide: Decide,
    ) -> Result<()> {
        self.write_exclusive(LockKey::Ledger, move |db| {
            // Nobody would ever end the leases of a replica that is not listed.
            ensure!(is_replica_listed(db, &replica)?, "this replica is not listed");
            leases::replace(db, &replica, &decide(leases::balances(db, &replica, &windows)?))
        })
        .await
    }
}

/// Forgets one replica or all, with everything that they held.
pub(crate) fn remove(db: Db<'_>, replica: Option<&str>) -> Result<()> {
    // The other replicas have been counting its leases as spent.
    if leases::written_off(db)?.iter().any(|id| Some(&**id) == replica) {
        bump_revision(db, "corrections")?;
    }
    remove_replicas(db, replica)?;
    leases::remove(db, replica)
}
