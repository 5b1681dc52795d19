//! Takes a turn out of its conversation when a rule with `sticky: false` matches it, as one does
//! when a chat client asks for a title under the conversation's id.

use usher_policies::Identity;
use usher_router::Query;

use super::UserTurns;
use crate::{Context, Turn, needs_of};

impl Turn {
    /// Makes this an aside if it is one. An aside answers no open question, and leaves its
    /// conversation as it was.
    pub fn set_aside_by_rule(mut self, context: Context<'_>, identity: &Identity) -> Self {
        let snapshot = context.snapshot;
        let has_kept_turns = self.request.kept_messages().is_some();
        let Some(thread) = &mut self.thread else { return self };
        let named = self.request.model.as_deref().and_then(|model| snapshot.target(model));
        let asker = thread.question().and_then(|(asker, _)| snapshot.target(&asker));
        let has_partner = has_kept_turns && thread.target.is_some();

        let turns = UserTurns(&self.request);
        let query = Query {
            // No sticky rule could take a turn that has an agent already, so none may hide the others.
            is_aside: named.is_some() || asker.is_some() || has_partner,
            caller: Some(identity.name()),
            headers: Some(context.headers),
            allowed: identity.caller.agents.clone(),
            needs: needs_of(&self.request),
            ..Query::new(&turns)
        };
        let Some(rule) = snapshot.router.aside_rule(&query) else { return self };
        if thread.meet_rule(&rule, named.is_some()) {
            self.hints.is_aside = true;
            self.resumes = None;
            // A client sends its title prompt to the conversation's own model.
            if named.zip(asker).is_some_and(|(named, asker)| named.agent == asker.agent) {
                self.request.model = None;
            }
        }
        self
    }
}
