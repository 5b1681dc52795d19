//! The policy and all that is derived from it. It is built off to the side and swapped whole, and
//! a request finishes on the one that it began with.

use std::collections::HashMap;
use std::sync::Arc;

use usher_agents::http::AgentUrl;
use usher_policies::Policy;
use usher_policies::jwt::KeySource;
use usher_router::{BuildError, Router, Setup};

use crate::auth::KeySet;
use crate::store::StateFolder;

pub(crate) struct Snapshot {
    pub(crate) policy: Policy,
    pub(crate) router: Router,
    pub(crate) key_sets: HashMap<AgentUrl, Arc<KeySet>>,
    /// Each agent's price as the ledger writes it.
    pub(crate) price_labels: Vec<Option<Arc<str>>>,
}

impl Snapshot {
    /// Embeds what `previous` did not, and takes over its model and fetched keys. This blocks.
    pub(crate) fn build(
        policy: Policy,
        state: &StateFolder,
        previous: Option<&Self>,
    ) -> Result<Self, BuildError> {
        let setup = Setup {
            base_folder: Some(&policy.folder),
            cache_folder: Some(&state.vectors()),
            previous: previous.map(|previous| &previous.router),
            // Rules alone are better than no gateway, but worse than the last good policy.
            tolerates_outage: previous.is_none(),
        };
        let router = Router::build(&policy.routing, &policy.skills, &setup)?;

        let mut key_sets = HashMap::new();
        for issuer in &policy.issuers {
            if let KeySource::Published(url) = &issuer.keys {
                let kept = previous.and_then(|previous| previous.key_sets.get(url)).cloned();
                key_sets.insert(
                    url.clone(),
                    kept.unwrap_or_else(|| Arc::new(KeySet::new(url.clone()))),
                );
            }
        }
        let price_labels =
            policy.agents.iter().map(|agent| agent.price.map(|p| p.to_string().into())).collect();
        Ok(Self { policy, router, key_sets, price_labels })
    }
}
