//! Which issuer's users own what earlier releases stored for a token's user, with no issuer.
//!
//! The store settles this once, so no later edit of `jwt` can give one person's data to another.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use usher_ledger::LedgerStore;
use usher_policies::{Identity, Policy, Token};
use usher_store::Store;

const SETTING: &str = "first_issuers";

/// By caller. One that had several issuers has none here, since nothing says whose its data is.
#[derive(Default)]
pub struct FirstIssuers(BTreeMap<String, String>);

impl FirstIssuers {
    pub async fn load(store: &Store, policy: &Policy) -> anyhow::Result<Self> {
        let stored = match store.setting(SETTING, None).await? {
            Some(stored) => stored,
            None => Self::settle(store, policy).await?,
        };
        let issuers = serde_json::from_str(&stored);
        issuers.map(Self).with_context(|| format!("cannot read the store's `{SETTING}`"))
    }

    async fn settle(store: &Store, policy: &Policy) -> anyhow::Result<String> {
        let mut sole_issuers = BTreeMap::new();
        let mut callers_and_issuers = Vec::new();
        for (name, caller) in &policy.callers {
            let id = &*caller.account.scope.name;
            let issuers = policy.issuers.iter().filter(|issuer| issuer.may_act_as(name));
            let issuers: BTreeSet<&str> = issuers.map(|issuer| issuer.name()).collect();
            sole_issuers
                .extend(issuers.first().filter(|_| issuers.len() == 1).map(|one| (id, *one)));
            callers_and_issuers
                .extend(issuers.iter().map(|issuer| (id.to_owned(), (*issuer).to_owned())));
        }
        let proposed = serde_json::to_string(&sole_issuers)?;
        store.split_user_spend(SETTING, proposed, callers_and_issuers).await
    }

    /// Marks a verified user whose issuer is its caller's first, and names that issuer for a user
    /// that was stored with none.
    pub fn apply(&self, mut identity: Identity) -> Identity {
        let first = self.0.get(&*identity.caller.account.scope.name);
        if let Some(first) = first.filter(|_| identity.verified_user.is_some()) {
            let token = identity.token.get_or_insert_with(|| Token::from_issuer(first));
            token.is_from_first_issuer = *token.issuer == **first;
        }
        identity
    }
}
