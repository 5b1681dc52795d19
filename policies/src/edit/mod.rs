//! Lets someone change a policy's text who must not see or redirect its secrets.
//!
//! The editor gets the text with each literal secret replaced by a token. What comes back is checked
//! against what was sent, and only then are the secrets put back. Comments and `${VAR}` references
//! pass through untouched, since the text is never rebuilt from a tree.

mod fields;
mod guard;
mod mask;
#[cfg(test)]
mod tests;
mod trigger;

use std::collections::HashMap;

use self::mask::{Masked, TOKEN};
pub use self::trigger::add_trigger;
use crate::Problem;
use crate::yaml::{Document, Leaf};

const BOM: char = '\u{feff}';

/// A valid policy's text, open for editing.
pub struct Editable<'a> {
    source: &'a str,
    salt: &'a [u8],
    masked: Masked,
}

/// An edit that keeps every secret where it was.
pub struct Edit {
    /// The new file, with its secrets.
    pub text: String,
    /// What the edit removes that only an edit on disk can bring back.
    pub warnings: Vec<Problem>,
}

impl<'a> Editable<'a> {
    /// `salt` keys the tokens, so that none helps to guess its secret. With the same salt, a secret
    /// has the same token in every version.
    pub fn new(source: &'a str, salt: &'a [u8]) -> Result<Self, Problem> {
        Ok(Self { source, salt, masked: Masked::new(&plain(source), salt)? })
    }

    /// The text that an editor may see, with no byte order mark and with plain line ends.
    pub fn masked(&self) -> &str {
        &self.masked.text
    }

    /// Checks an edit of [`Editable::masked`], and puts the secrets back.
    pub fn accept(&self, edited: &str) -> Result<Edit, Vec<Problem>> {
        let leaves_of = |text: &str| {
            Ok::<_, Vec<_>>(Document::parse(text).map_err(|problem| vec![problem])?.leaves())
        };
        let (before, edited) = (leaves_of(self.masked())?, plain(edited));
        let edited = self.with_current_tokens(&edited, &before, &leaves_of(&edited)?);
        let after = leaves_of(&edited)?;
        let warnings = guard::check(&before, &after)?;

        if let Some(copy) = self.first_copy(&edited) {
            return Err(would_show(&edited[..copy]));
        }
        let (restored, secrets) = self.masked.restore(&edited);
        let hidden =
            Masked::new(&restored, self.salt).map_err(|_| vec![Problem::with_file(MISREAD)])?;
        if let Some(exposed) = secrets.iter().find(|secret| !hidden.covers(secret)) {
            return Err(would_show(&restored[..exposed.start]));
        }
        if !self.reads_as_checked(&before, &after, &hidden.leaves) {
            return Err(vec![Problem::with_file(MISREAD)]);
        }

        let restored =
            if self.source.contains("\r\n") { restored.replace('\n', "\r\n") } else { restored };
        let text = if self.source.starts_with(BOM) { format!("{BOM}{restored}") } else { restored };
        Ok(Edit { text, warnings })
    }

    /// An older version may name a secret that has since been replaced. Today's stays in force.
    fn with_current_tokens(&self, edited: &str, before: &[Leaf], after: &[Leaf]) -> String {
        let token = |leaf: &Leaf| TOKEN.find(&leaf.value).map(|found| found.as_str().to_owned());
        let current: HashMap<_, _> =
            before.iter().filter_map(|leaf| Some((&leaf.path, token(leaf)?))).collect();
        let renewal = |leaf: &Leaf| {
            Some((token(leaf).filter(|token| !self.masked.knows(token))?, current.get(&leaf.path)?))
        };
        let renewals: HashMap<_, _> = after.iter().filter_map(renewal).collect();
        let renew = |found: &regex::Captures<'_>| {
            renewals.get(&found[0]).map_or(&found[0], |new| new.as_str()).to_owned()
        };
        TOKEN.replace_all(edited, renew).into_owned()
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
            before.iter().map(Leaf::content).zip(true_values).collect();
        let expected = after.iter().map(|leaf| {
            (&leaf.path[..], true_values.get(&leaf.content()).copied().unwrap_or(&leaf.value))
        });
        expected.eq(restored.iter().map(Leaf::content))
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
