//! Makes and revokes callers' keys, for the command line and the admin API alike.

use anyhow::{Context, ensure};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::json;
use usher_policies::{Identity, KeyHash, Policy, ScopeKind};
use usher_router_config::suggestion;
use usher_store::{Store, StoredKey, new_key};
use utoipa::ToSchema;

use crate::audit::Audit;

const MAX_NAME_CHARACTERS: usize = 200;

#[derive(clap::Args, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyOrder {
    /// The caller whose agents, limits and budgets the key has
    pub caller: String,
    /// What the key is for
    #[arg(long)]
    name: Option<String>,
    /// How long it lasts (90d, 12h), its last day (2027-03-31), or an exact time
    #[arg(long, value_name = "WHEN")]
    expires: Option<String>,
}

/// A key without its secret.
#[derive(Serialize, ToSchema)]
pub struct ListedKey {
    pub id: String,
    pub caller: String,
    pub name: Option<String>,
    /// `active`, `expired`, `revoked`, or `ended` once its caller has been removed.
    pub state: &'static str,
    #[schema(value_type = String, format = DateTime)]
    pub created: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires: Option<Timestamp>,
    /// When it was revoked, or ended.
    #[schema(value_type = Option<String>, format = DateTime)]
    revoked: Option<Timestamp>,
}

#[derive(Serialize, ToSchema)]
pub struct NewKey {
    #[serde(flatten)]
    pub listed: ListedKey,
    /// The secret, which is never shown again.
    pub key: String,
    /// The limits in force for it.
    pub limits: Vec<String>,
    #[serde(skip)]
    stored: StoredKey,
}

impl From<StoredKey> for ListedKey {
    fn from(key: StoredKey) -> Self {
        let state = key.state(Timestamp::now());
        let StoredKey { id, caller, name, created, expires, revoked, .. } = key;
        Self { id, caller, name, state, created, expires, revoked }
    }
}

impl KeyOrder {
    /// Checks the order and makes its key, which works once it is stored.
    pub fn make(self, policy: &Policy) -> anyhow::Result<NewKey> {
        let Self { caller, name, expires } = self;
        let hint = || suggestion(&caller, policy.callers.keys().map(String::as_str));
        let owner = policy
            .callers
            .get(&caller)
            .with_context(|| format!("the policy has no caller `{caller}`{}", hint()))?;
        let is_short = |name: &String| name.chars().count() <= MAX_NAME_CHARACTERS;
        ensure!(
            name.as_ref().is_none_or(is_short),
            "a name has at most {MAX_NAME_CHARACTERS} characters"
        );
        let created = Timestamp::from_millisecond(Timestamp::now().as_millisecond())?;
        let expires = expires.map(|when| expiry(&when, created, &policy.timezone)).transpose()?;

        let accounts =
            Identity::of(owner).accounts(None).chain([policy.gateway.clone()]).collect::<Vec<_>>();
        let limits = accounts
            .iter()
            .map(|account| match account.scope.kind {
                ScopeKind::User => format!("each of its users: {}", account.limits),
                _ => format!("{}: {}", account.scope, account.limits),
            })
            .collect();
        let key = new_key()?;
        let hash = KeyHash::of(&key);
        let id = format!("key_{}", hex::encode(&hash.0[..6]));
        let stored = StoredKey {
            id,
            hash,
            caller,
            caller_id: None,
            name,
            created,
            expires,
            revoked: None,
            is_ended: false,
        };
        Ok(NewKey { listed: stored.clone().into(), key, limits, stored })
    }
}

fn expiry(when: &str, now: Timestamp, zone: &TimeZone) -> anyhow::Result<Timestamp> {
    let end_of_day =
        || when.parse::<Date>().ok()?.tomorrow().ok()?.to_zoned_datetime(zone.clone()).ok();
    let time = when.parse().ok();
    let time = time.or_else(|| Some(end_of_day().filter(|_| !when.contains(':'))?.timestamp()));
    let time = time.or_else(|| now.checked_add(humantime::parse_duration(when).ok()?).ok());
    let time = time.context(
        "an expiry is a length (90d), a day (2027-03-31) or a time (2027-03-31T12:00:00Z)",
    )?;
    ensure!(time > now, "the expiry is in the past");
    Ok(time)
}

/// The store's keys, as one operator changes them.
pub struct KeyRing<'a> {
    pub store: &'a Store,
    pub audit: &'a Audit,
    pub actor: &'a str,
}

impl KeyRing<'_> {
    pub async fn add(&self, NewKey { stored, .. }: &NewKey) -> anyhow::Result<()> {
        self.store.add_key(stored.clone()).await?;
        let detail = json!({"id": stored.id, "name": stored.name, "caller": stored.caller, "expires": stored.expires});
        self.audit.record(self.actor, "key.create", &detail).await;
        Ok(())
    }

    /// `id` may also be the key itself. `None` if there is no such key.
    pub async fn revoke(&self, id: &str) -> anyhow::Result<Option<StoredKey>> {
        let keys = self.store.keys().await?;
        let hash = KeyHash::of(id);
        let key = keys.into_iter().find(|key| key.id == id || key.hash == hash);
        if let Some(key) = key.as_ref().filter(|key| key.revoked.is_none()) {
            self.store.revoke_key(key.id.clone(), Timestamp::now()).await?;
            self.audit
                .record(
                    self.actor,
                    "key.revoke",
                    &json!({"id": key.id, "name": key.name, "caller": key.caller}),
                )
                .await;
        }
        Ok(key)
    }
}

/// Every key, oldest first.
pub async fn list(store: &Store) -> anyhow::Result<Vec<ListedKey>> {
    Ok(store.keys().await?.into_iter().map(Into::into).collect())
}
