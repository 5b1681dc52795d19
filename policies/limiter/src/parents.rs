//! The calls in flight whose agents may call others. Their holds outlast those nested calls, so a
//! nested call cannot wait for them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use usher_policies::{Account, Scope, Spend};

/// By request id.
#[derive(Default)]
pub(crate) struct Parents(HashMap<Arc<str>, Parent>);

struct Parent {
    parent: Option<Arc<str>>,
    scopes: Vec<Scope>,
    held: Spend,
}

impl Parents {
    pub(crate) fn insert(
        &mut self,
        request: Arc<str>,
        parent: Option<Arc<str>>,
        accounts: &[Account],
        held: Spend,
    ) {
        let scopes = accounts.iter().map(|account| account.scope.clone()).collect();
        self.0.insert(request, Parent { parent, scopes, held });
    }

    pub(crate) fn remove(&mut self, request: &str) {
        self.0.remove(request);
    }

    pub(crate) fn contains(&self, request: &str) -> bool {
        self.0.contains_key(request)
    }

    /// What these requests and all their ancestors hold of `scope`, in this process.
    pub(crate) fn held_by<'a>(
        &'a self,
        requests: impl IntoIterator<Item = &'a Arc<str>>,
        scope: &Scope,
    ) -> Spend {
        let mut seen = HashSet::new();
        let mut held = Spend::default();
        for request in requests {
            let mut next = Some(request);
            while let Some(call) = next.filter(|id| seen.insert(*id)).and_then(|id| self.0.get(id))
            {
                if call.scopes.contains(scope) {
                    held = held + call.held;
                }
                next = call.parent.as_ref();
            }
        }
        held
    }
}
