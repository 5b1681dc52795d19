//! An older version of the text may have tokens for secrets that have since been replaced.
//! Restoring that version keeps the current secrets.

use std::collections::HashSet;

use super::mask::{TOKEN, pattern};
use super::{Edit, Editable, plain};
use crate::yaml::{Document, Leaf};

/// The placeholder in a comment for a masked value that no longer exists.
const GONE: &str = "...";
/// Each stale token costs a pass over the text. Those beyond this many stay stale, and are refused.
const MAX_RENEWALS: usize = 1000;

fn token(leaf: &Leaf) -> Option<&str> {
    TOKEN.find(&leaf.value).map(|found| found.as_str())
}

fn leaves(text: &str) -> Vec<Leaf> {
    Document::parse(text).map(|document| document.leaves()).unwrap_or_default()
}

impl Editable<'_> {
    /// `edited`, still masked, as it would be applied. A field that has no secret today keeps its
    /// stale token, for [`Editable::accept`] to refuse.
    pub fn renewed(&self, edited: &str) -> Edit {
        let mut text = plain(edited);
        let mut warnings = Vec::new();
        if TOKEN.find_iter(&text).all(|token| self.masked.knows(token.as_str())) {
            return Edit { text, warnings, lost_secrets: Vec::new() };
        }
        let today = leaves(self.masked());
        let old = leaves(&text);
        let mut used: HashSet<_> =
            old.iter().filter_map(|leaf| Some((&leaf.path, token(leaf)?))).collect();
        let stale = old.iter().filter_map(|leaf| {
            Some((leaf, token(leaf).filter(|token| !self.masked.knows(token))?))
        });
        for (leaf, stale) in stale.take(MAX_RENEWALS) {
            let mut current =
                today.iter().filter(|known| known.path == leaf.path).filter_map(token).peekable();
            if current.peek().is_none() {
                continue;
            }
            text = match current.find(|token| used.insert((&leaf.path, token))) {
                Some(replacement) => text.replace(stale, replacement),
                None => without_item(&text, stale),
            };
            warnings.push(leaf.problem("this secret has changed since, and stays as it is today"));
        }

        let in_fields: HashSet<_> = old.iter().filter_map(token).collect();
        let forget = |found: &regex::Captures<'_>| {
            let is_kept = self.masked.knows(&found[0]) || in_fields.contains(&found[0]);
            if is_kept { &found[0] } else { GONE }.to_owned()
        };
        let text = TOKEN.replace_all(&text, forget).into_owned();
        Edit { text, warnings, lost_secrets: Vec::new() }
    }
}

/// Takes a retired key out of its list, in either style.
fn without_item(text: &str, token: &str) -> String {
    let item = format!("[\"']?{token}[\"']?");
    pattern(&format!(r"(?m)^[ \t]*- +{item}.*\n?|,\s*{item}|{item}\s*,\s*"))
        .replace(text, "")
        .into_owned()
}
