//! Lets an agent that was commented out come back with its secrets, as far as it was once in force.

use std::collections::HashSet;

use super::fields;
use super::mask::TOKEN;
use crate::yaml::{Document, Leaf, has_reference};

fn agent_of(leaf: &Leaf) -> Option<&str> {
    match &leaf.path[..] {
        [section, agent, ..] if section == "agents" => Some(agent),
        _ => None,
    }
}

/// For each agent that `after` has and `before` lacks: its fields in the newest text of `history` that had it,
/// if `today` still holds each of its secrets and variables. An edit is judged as if those were in force.
/// The comment itself proves nothing, since an editor may have changed its URL.
pub(super) fn commented_out(
    history: &[String],
    today: &str,
    before: &[Leaf],
    after: &[Leaf],
) -> Vec<Leaf> {
    let present: HashSet<_> = before.iter().filter_map(agent_of).collect();
    let mut wanted: HashSet<_> =
        after.iter().filter_map(agent_of).filter(|name| !present.contains(name)).collect();
    let is_held = |leaf: &Leaf| {
        let is_secret = TOKEN.is_match(&leaf.value) || has_reference(&leaf.value);
        let keys = leaf.keys();
        !fields::is_fixed(&keys)
            && !fields::names_a_file(&keys, &leaf.value)
            && (!is_secret || today.contains(&leaf.value))
    };
    let mut revived = Vec::new();
    for earlier in history {
        if wanted.is_empty() {
            break;
        }
        let mut leaves =
            Document::parse(earlier).map(|document| document.leaves()).unwrap_or_default();
        wanted.retain(|name| {
            let own: Vec<_> = leaves.extract_if(.., |leaf| agent_of(leaf) == Some(name)).collect();
            let is_missing = own.is_empty();
            if own.iter().all(is_held) {
                revived.extend(own);
            }
            is_missing
        });
    }
    revived
}
