//! Tools' names: the ones that callers see, and the lists that allow them.

use sha2::{Digest, Sha256};

/// OpenAI's limit on a function's name, which hosts apply to tools too.
const MAX_NAME_BYTES: usize = 64;
const HASH_BYTES: usize = 5;

/// `agent__tool`, or where that would be illegal or ambiguous, a likeness of it that ends in a
/// hash. It depends on no other agent, so it never changes.
pub fn public_name(agent: &str, tool: &str) -> String {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    let name = format!("{agent}__{tool}");
    let splits_back = name.find("__") == Some(agent.len());
    if splits_back && name.len() <= MAX_NAME_BYTES && name.chars().all(is_legal) {
        return name;
    }
    let hash = hex::encode(&Sha256::digest(format!("{agent}/{tool}"))[..HASH_BYTES]);
    let likeness = name.chars().map(|c| if is_legal(c) { c } else { '_' });
    format!("{}_{hash}", likeness.take(MAX_NAME_BYTES - hash.len() - 1).collect::<String>())
}

/// An allow-list of names, in which `*` stands for any text. The default allows all.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Patterns(pub Option<Vec<String>>);

impl Patterns {
    /// Whether `name` is allowed.
    pub fn allows(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|list| list.iter().any(|pattern| matches(pattern, name)))
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(rest) = pieces.next().and_then(|first| name.strip_prefix(first)) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    let after = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1));
    after.is_some_and(|rest| rest.ends_with(last))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn names_are_legal_and_differ_however_they_are_split(text in "[ab_.退]{3,80}") {
            let splits = text.char_indices().skip(1).map(|(at, _)| text.split_at(at));
            let names: Vec<_> = splits.map(|(agent, tool)| public_name(agent, tool)).collect();
            let is_legal = |name: &String| name.len() <= 64 && name.is_ascii() && !name.contains('.');
            prop_assert!(names.iter().all(is_legal));
            prop_assert_eq!(names.iter().collect::<std::collections::HashSet<_>>().len(), names.len());
        }
    }

    #[test]
    fn a_star_stands_for_any_text() {
        let allowed = |pattern, name| matches(pattern, name);
        assert!(allowed("get_*", "get_") && allowed("*_a*c", "x_abc") && allowed("a", "a"));
        assert!(!allowed("a", "ab") && !allowed("ab*b", "ab") && !allowed("*a", "ab"));
    }
}
