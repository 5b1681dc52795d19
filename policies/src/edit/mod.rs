//! Lets someone change a policy's text who must not see or redirect its secrets.
//!
//! The editor gets the text with each literal secret replaced by a token. What comes back is checked
//! against what was sent, and only then are the secrets put back. Comments and `${VAR}` references
//! pass through untouched, since the text is never rebuilt from a tree.

mod damage;
pub(crate) mod fields;
mod guard;
mod mask;
mod renewal;
mod revival;
#[cfg(test)]
mod tests;
mod trigger;

use std::collections::HashMap;

pub(crate) use self::damage::pasted_tokens;
use self::mask::{Masked, TOKEN};
pub use self::trigger::{add_caller, add_counter_example, add_trigger, hide_triggers};
use crate::Problem;
use crate::yaml::{Document, Leaf};

const BOM: char = '\u{feff}';

/// A valid policy's text, open for editing.
pub struct Editable<'a> {
    source: &'a str,
    salt: &'a [u8],
    masked: Masked,
    /// Masked texts that have been in force, newest first.
    history: Vec<String>,
}

/// An edit that keeps every secret where it was.
pub struct Edit {
    /// The new text.
    pub text: String,
    /// Secrets that the edit removes, or leaves as they are today.
    pub warnings: Vec<Problem>,
    /// Where each secret was that the new text no longer has. No version in the history has it either.
    pub lost_secrets: Vec<String>,
}

impl<'a> Editable<'a> {
    /// `salt` keys the tokens, so that none helps to guess its secret. With the same salt, a secret
    /// has the same token in every version.
    pub fn new(source: &'a str, salt: &'a [u8]) -> Result<Self, Problem> {
        Ok(Self { source, salt, masked: Masked::new(&plain(source), salt)?, history: Vec::new() })
    }

    /// With these earlier masked texts, newest first, an agent that is commented out can be brought back.
    pub fn with_history(self, history: Vec<String>) -> Self {
        Self { history, ..self }
    }

    /// The text that an editor may see, with no byte order mark and with plain line ends.
    pub fn masked(&self) -> &str {
        &self.masked.text
    }

    /// Checks an edit of [`Editable::masked`], and gives the new file, with its secrets.
    pub fn accept(&self, edited: &str) -> Result<Edit, Vec<Problem>> {
        let damaged = damage::damaged_tokens(self.masked(), &plain(edited));
        if !damaged.is_empty() {
            return Err(damaged);
        }
        self.accept_version(edited)
    }

    /// Like [`Editable::accept`], for an unedited version from the history.
    pub fn accept_version(&self, earlier: &str) -> Result<Edit, Vec<Problem>> {
        self.accept_judging(earlier, |_| true)
    }

    /// Like [`Editable::accept`], for a version that replicas have had in force. It may have come
    /// from another replica's file, whose process-local settings do not apply here.
    pub fn accept_shared_version(&self, earlier: &str) -> Result<Edit, Vec<Problem>> {
        self.accept_judging(earlier, |leaf| !fields::is_local(&leaf.keys()))
    }

    fn accept_judging(
        &self,
        edited: &str,
        is_judged: fn(&Leaf) -> bool,
    ) -> Result<Edit, Vec<Problem>> {
        let parse = |text: &str| Document::parse(text).map_err(|problem| vec![problem]);
        let Edit { text: edited, mut warnings, .. } = self.renewed(edited);
        let document = parse(&edited)?;
        let before = parse(self.masked())?.leaves();
        let after = document.leaves();
        let names = document.names();
        let judged = |text: &str| {
            parse(text).map(|all| all.leaves().into_iter().filter(is_judged).collect::<Vec<_>>())
        };
        let mut known = judged(self.masked())?;
        known.extend(revival::commented_out(&self.history, self.masked(), &before, &after));
        warnings.extend(guard::check(&known, &judged(&edited)?)?);
        // Names are shown everywhere, and an alias or a `#` in quotes could make a secret one.
        if let Some(name) = names.iter().find(|name| TOKEN.is_match(&name.value)) {
            return Err(would_show(edited.get(..name.span.start).unwrap_or_default()));
        }

        if let Some(copy) = self.first_copy(&edited) {
            return Err(would_show(&edited[..copy]));
        }
        let (restored, secrets) = self.masked.restore(&edited);
        let hidden =
            Masked::new(&restored, self.salt).map_err(|_| vec![Problem::with_file(MISREAD)])?;
        if let Some(exposed) = secrets.iter().find(|secret| !hidden.covers(secret)) {
            return Err(would_show(&restored[..exposed.start]));
        }
        let has_same_names = parse(&restored).is_ok_and(|restored| {
            restored.names().iter().map(Leaf::content).eq(names.iter().map(Leaf::content))
        });
        if !has_same_names || !self.reads_as_checked(&before, &after, &hidden.leaves) {
            return Err(vec![Problem::with_file(MISREAD)]);
        }

        let restored =
            if self.source.contains("\r\n") { restored.replace('\n', "\r\n") } else { restored };
        let text = if self.source.starts_with(BOM) { format!("{BOM}{restored}") } else { restored };
        Ok(Edit { text, warnings, lost_secrets: self.lost_secrets(&before, &hidden, is_judged) })
    }

    /// Where the secrets are that `next` lacks. `leaves` are those of the masked text.
    fn lost_secrets(
        &self,
        leaves: &[Leaf],
        next: &Masked,
        is_judged: fn(&Leaf) -> bool,
    ) -> Vec<String> {
        let mut fields = HashMap::new();
        for leaf in leaves {
            fields.extend(TOKEN.find_iter(&leaf.value).map(|token| (token.as_str(), leaf)));
        }
        let mut places = Vec::new();
        for (line, text) in (1..).zip(self.masked().lines()) {
            for token in TOKEN.find_iter(text).filter(|token| !next.knows(token.as_str())) {
                places.extend(match fields.get(token.as_str()) {
                    Some(leaf) => is_judged(leaf).then(|| format!("`{}`", leaf.path.join("."))),
                    None => Some(format!("the comment at line {line}")),
                });
            }
        }
        places.dedup();
        places
    }

    /// Where a token appears once more than it did. A copy in a comment is masked only while the
    /// original stays, so it would show once that secret was replaced.
    fn first_copy(&self, edited: &str) -> Option<usize> {
        let mut spare = HashMap::<&str, i64>::new();
        TOKEN
            .find_iter(self.masked())
            .for_each(|token| *spare.entry(token.as_str()).or_default() += 1);
        let is_copy = |token: &regex::Match<'_>| {
            spare.get_mut(token.as_str()).is_some_and(|spare| {
                *spare -= 1;
                *spare < 0
            })
        };
        TOKEN.find_iter(edited).find(is_copy).map(|token| token.start())
    }

    /// A secret that lost its quotes could read as other keys than those that were checked.
    fn reads_as_checked(&self, before: &[Leaf], after: &[Leaf], restored: &[Leaf]) -> bool {
        let true_values = self.masked.leaves.iter().map(|leaf| leaf.value.as_str());
        let true_values: HashMap<_, _> =
            before.iter().map(guard::placed).zip(true_values).collect();
        // A secret that comes out of a comment has no field of today's to take its value from.
        let expected = |leaf: &Leaf| match true_values.get(&guard::placed(leaf)) {
            Some(value) => (*value).to_owned(),
            None => self.masked.restore(&leaf.value).0,
        };
        after.len() == restored.len()
            && after
                .iter()
                .zip(restored)
                .all(|(leaf, read)| leaf.path == read.path && expected(leaf) == read.value)
    }
}

const MISREAD: &str = "a masked secret would be misread; keep the quotes that were around it";

/// The problem with a secret that would come after the text `before`.
fn would_show(before: &str) -> Vec<Problem> {
    let message = "this would show a masked secret; leave it in its field, or delete it";
    vec![Problem {
        line: 1 + before.matches('\n').count() as u64,
        column: 1,
        ..Problem::with_file(message)
    }]
}

fn plain(text: &str) -> String {
    text.trim_start_matches(BOM).replace("\r\n", "\n")
}
