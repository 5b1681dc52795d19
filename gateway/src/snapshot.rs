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
    /// For a gateway. Embeds what `previous` did not, and takes over its model and fetched keys. This blocks.
    pub(crate) fn build(
        policy: Policy,
        state: &StateFolder,
        previous: Option<&Self>,
    ) -> Result<Self, BuildError> {
        // Rules alone are better than no gateway, but worse than the last good policy.
        let setup = Setup { tolerates_outage: previous.is_none(), ..Setup::default() };
        Self::build_with(policy, state, previous, setup)
    }

    /// The same for a command, which would rather wait or fail than give another answer.
    pub(crate) fn build_for_command(
        policy: Policy,
        state: &StateFolder,
        previous: Option<&Self>,
    ) -> Result<Self, BuildError> {
        Self::build_with(policy, state, previous, Setup { is_patient: true, ..Setup::default() })
    }

    fn build_with(
        policy: Policy,
        state: &StateFolder,
        previous: Option<&Self>,
        setup: Setup<'_>,
    ) -> Result<Self, BuildError> {
        let setup = Setup {
            base_folder: Some(&policy.folder),
            cache_folder: Some(&state.vectors()),
            previous: previous.map(|previous| &previous.router),
            ..setup
        };
        let router = Router::build(&policy.routing, &policy.skills, &setup)?;

        let mut key_sets = HashMap::new();
        for issuer in policy.issuers.iter().chain(&policy.operators.issuers) {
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
