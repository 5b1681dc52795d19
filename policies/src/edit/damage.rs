//! Finds what is left of a token that was mistyped. It would otherwise pass for a new secret, and
//! take the place of the real one.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use super::fields;
use super::mask::{PREFIX, TOKEN, pattern};
use crate::Problem;
use crate::yaml::{Document, Leaf};

/// This many of a token's 12 digits identify it. A single typo leaves at least as many in a row.
const RECOGNISABLE_DIGITS: usize = 6;
const DAMAGED: &str =
    "this is a damaged token of a masked secret; undo the change, or replace all of it";

/// Letters, digits and whatever else a token has.
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\w-]+"));
static PREFIX_LIKE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\bmasked"));
static TOKEN_LIKE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\bmasked[-_ ]?[0-9a-f]{6}"));

/// Each damaged token in `edited`, which was made from the text `masked`.
pub(super) fn damaged_tokens(masked: &str, edited: &str) -> Vec<Problem> {
    let before = count_words(masked);
    let after = count_words(edited);
    let is_missing = |(word, count): &(&&str, &usize)| after.get(**word) < Some(*count);
    let missing = before.iter().filter(is_missing).flat_map(|(word, _)| TOKEN.find_iter(word));
    let missing: Vec<&[u8]> = missing.map(|token| digits(token.as_str())).collect();
    let runs: HashSet<&[u8]> =
        missing.iter().flat_map(|digits| digits.windows(RECOGNISABLE_DIGITS)).collect();
    let is_remnant = |word: &str| {
        let word = word.to_ascii_lowercase();
        let resembles = |token: regex::Match<'_>| {
            missing.iter().any(|missing| {
                let same = missing.iter().zip(digits(token.as_str())).filter(|(a, b)| a == b);
                same.count() >= RECOGNISABLE_DIGITS
            })
        };
        word.as_bytes().windows(RECOGNISABLE_DIGITS).any(|run| runs.contains(run))
            || TOKEN.find(&word).is_some_and(resembles)
    };

    let mut problems = Vec::new();
    for (line, text) in (1..).zip(edited.lines()) {
        let mut new = WORD.find_iter(text).filter(|word| !before.contains_key(word.as_str()));
        if let Some(word) = new.find(|word| is_remnant(word.as_str())) {
            let column = 1 + text[..word.start()].chars().count() as u64;
            problems.push(Problem { line, column, ..Problem::with_file(DAMAGED) });
        }
    }
    if !problems.is_empty() {
        return problems;
    }
    // In a field that holds a secret, a token is recognised even with most of its digits gone.
    let is_stump = |secret: &str| {
        let mut words = WORD.find_iter(secret).map(|word| word.as_str());
        words.any(|word| {
            PREFIX_LIKE.is_match(word) && !TOKEN.is_match(word) && !before.contains_key(word)
        })
    };
    let leaves = Document::parse(edited).map(|document| document.leaves()).unwrap_or_default();
    let stumps = leaves.iter().filter(|leaf| secret(leaf).is_some_and(is_stump));
    stumps.map(|leaf| leaf.problem(DAMAGED)).collect()
}

/// Tokens, whole or damaged, that stand where secrets belong, as when an editor's text is pasted into
/// the file. Whoever can read the masked policy would know such a secret.
pub(crate) fn pasted_tokens(document: &Document) -> Vec<Problem> {
    let message = "this is the token of a masked secret, and not the secret; write the secret here";
    let is_pasted = |leaf: &Leaf| secret(leaf).is_some_and(|secret| TOKEN_LIKE.is_match(secret));
    document.leaves().into_iter().filter(is_pasted).map(|leaf| leaf.problem(message)).collect()
}

fn secret(leaf: &Leaf) -> Option<&str> {
    fields::secret_part(&leaf.keys(), &leaf.value)
}

fn digits(token: &str) -> &[u8] {
    token.trim_start_matches(PREFIX).as_bytes()
}

fn count_words(text: &str) -> HashMap<&str, usize> {
    let mut counts = HashMap::new();
    WORD.find_iter(text).for_each(|word| *counts.entry(word.as_str()).or_default() += 1);
    counts
}
