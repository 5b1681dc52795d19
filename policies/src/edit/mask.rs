//! Finds a policy's literal secrets, and swaps them for tokens and back.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use hmac::{Hmac, KeyInit, Mac};
use regex::Regex;
use sha2::Sha256;

use super::fields;
use crate::Problem;
use crate::yaml::{Document, Leaf, has_reference, without_references};

pub(super) const PREFIX: &str = "masked-";
/// It is a plain word, so it can stand wherever a secret can: in quotes, in braces or in a URL.
pub(super) static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!("{PREFIX}[0-9a-f]{{12}}")));
static COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)(?:^|\s)#.*"));
/// People comment out an old key, or a whole agent.
static COMMENTED_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?ix) (?: key | secret | token | password | auth\w* ) ["']? \s* [:=] [\s\["']* (?: bearer\s | basic\s )?
                 ( [^\s"',\]}$] [^\s"',\]}]{7,} )
               | \b ( (?: usk_ | sk- ) [\w-]{16,} )"#,
    )
});

/// Next to a variable, text this short is a scheme such as `Bearer `, not a secret.
const LONGEST_SCHEME: usize = 8;

#[expect(
    clippy::expect_used,
    reason = "the patterns vary only in hex digits, and every test of editing uses them"
)]
pub(super) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

pub(super) struct Masked {
    pub(super) text: String,
    /// Those of the source, with their secrets.
    pub(super) leaves: Vec<Leaf>,
    /// Where the secrets are in the source, in order.
    ranges: Vec<Range<usize>>,
    secrets: HashMap<String, String>,
}

impl Masked {
    pub(super) fn new(source: &str, salt: &[u8]) -> Result<Self, Problem> {
        let leaves = Document::parse(source)?.leaves();
        let mut ranges: Vec<_> = leaves.iter().filter_map(|leaf| in_field(source, leaf)).collect();
        ranges.extend(in_comments(source, &ranges));
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let overlaps = next.start < kept.end;
            kept.end = if overlaps { kept.end.max(next.end) } else { kept.end };
            overlaps
        });

        let signer = Hmac::<Sha256>::new_from_slice(salt).map_err(Problem::with_file)?;
        let mut text = String::new();
        let mut secrets = HashMap::new();
        let mut copied = 0;
        for range in &ranges {
            let secret = &source[range.clone()];
            let digest = signer.clone().chain_update(secret).finalize().into_bytes();
            let token = format!("{PREFIX}{}", hex::encode(&digest[..6]));
            text.extend([&source[copied..range.start], &token]);
            secrets.insert(token, secret.to_owned());
            copied = range.end;
        }
        Ok(Self { text: text + &source[copied..], leaves, ranges, secrets })
    }

    pub(super) fn knows(&self, token: &str) -> bool {
        self.secrets.contains_key(token)
    }

    pub(super) fn covers(&self, secret: &Range<usize>) -> bool {
        let after = self.ranges.partition_point(|range| range.start <= secret.start);
        self.ranges[..after].last().is_some_and(|range| secret.end <= range.end)
    }

    /// `edited` with secrets in place of their tokens, and where they now are.
    pub(super) fn restore(&self, edited: &str) -> (String, Vec<Range<usize>>) {
        let mut text = String::new();
        let mut ranges = Vec::new();
        let mut copied = 0;
        for token in TOKEN.find_iter(edited) {
            if let Some(secret) = self.secrets.get(token.as_str()) {
                text.extend([&edited[copied..token.start()], secret]);
                ranges.push(text.len() - secret.len()..text.len());
                copied = token.end();
            }
        }
        (text + &edited[copied..], ranges)
    }
}

fn in_field(source: &str, leaf: &Leaf) -> Option<Range<usize>> {
    let secret = fields::secret_part(&leaf.keys(), &leaf.value)?.trim();
    if secret.is_empty()
        || (has_reference(secret) && without_references(secret).len() <= LONGEST_SCHEME)
    {
        return None;
    }
    // A secret written with escapes or over several lines is masked whole, with its quotes.
    let start = source[leaf.span.clone()].rfind(secret).map(|offset| leaf.span.start + offset);
    Some(start.map_or(leaf.span.clone(), |start| start..start + secret.len()))
}

fn in_comments(source: &str, in_fields: &[Range<usize>]) -> Vec<Range<usize>> {
    let known = in_fields.iter().map(|range| &source[range.clone()]);
    let known: Vec<&str> = known.filter(|secret| secret.len() > LONGEST_SCHEME).collect();
    let mut ranges = Vec::new();
    for comment in COMMENT.find_iter(source) {
        let labelled = COMMENTED_SECRET.captures_iter(comment.as_str());
        let labelled =
            labelled.filter_map(|found| found.get(1).or(found.get(2))).map(|found| found.range());
        let repeated = known.iter().flat_map(|secret| comment.as_str().match_indices(secret));
        let found = labelled.chain(repeated.map(|(start, secret)| start..start + secret.len()));
        ranges
            .extend(found.map(|range| comment.start() + range.start..comment.start() + range.end));
    }
    ranges
}
