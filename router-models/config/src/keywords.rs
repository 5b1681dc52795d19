//! Finds keywords as whole words, whatever their case or Unicode normal form.

use aho_corasick::{AhoCorasick, BuildError};
use bstr::{decode_last_utf8, decode_utf8};
use unicode_normalization::char::is_combining_mark;
use unicode_script::{Script, UnicodeScript};

use crate::fold::{fold, single_spaced};

/// The keywords of all rules in one automaton, so that a text is scanned once however many there are.
#[derive(Debug)]
pub(crate) struct Keywords {
    automaton: AhoCorasick,
    /// The rule that each pattern belongs to.
    owners: Vec<usize>,
    has_phrases: bool,
}

impl Keywords {
    /// Takes each keyword with the position of its rule.
    pub(crate) fn new(keywords: &[(usize, &str)]) -> Result<Self, BuildError> {
        let patterns: Vec<_> = keywords
            .iter()
            .map(|(_, word)| single_spaced(fold(word)).trim_ascii().to_vec())
            .collect();
        Ok(Self {
            automaton: AhoCorasick::new(&patterns)?,
            owners: keywords.iter().map(|(rule, _)| *rule).collect(),
            has_phrases: patterns.iter().any(|pattern| pattern.contains(&b' ')),
        })
    }

    /// The rules that have a keyword in `text`, in order.
    pub(crate) fn rules_matching(&self, text: &str) -> Vec<usize> {
        let text = fold(text);
        let text = if self.has_phrases { single_spaced(text) } else { text.into_bytes() };
        let mut rules = Vec::new();
        for found in self.automaton.find_overlapping_iter(&text) {
            if is_word_boundary(&text, found.start()) && is_word_boundary(&text, found.end()) {
                let rule = self.owners[found.pattern()];
                if let Err(position) = rules.binary_search(&rule) {
                    rules.insert(position, rule);
                }
            }
        }
        rules
    }
}

fn is_word_boundary(text: &[u8], at: usize) -> bool {
    let (before, after) = text.split_at(at);
    !(decode_last_utf8(before).0.is_some_and(joins_words)
        && decode_utf8(after).0.is_some_and(joins_words))
}

fn joins_words(c: char) -> bool {
    if c.is_ascii() {
        return c.is_ascii_alphanumeric() || c == '_';
    }
    let is_emoji_selector = ('\u{fe00}'..='\u{fe0f}').contains(&c);
    (c.is_alphanumeric() || is_combining_mark(c)) && !is_emoji_selector && !is_unspaced(c)
}

/// Whether `c` is of a script that puts no spaces between words. Korean has spaces, but its
/// particles attach to the noun, so it counts too.
pub fn is_unspaced(c: char) -> bool {
    use Script::{Han, Hangul, Hiragana, Katakana, Khmer, Lao, Myanmar, Thai, Tibetan};
    c == 'ー'
        || matches!(
            c.script(),
            Han | Hiragana | Katakana | Hangul | Thai | Lao | Khmer | Myanmar | Tibetan
        )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use unicode_normalization::UnicodeNormalization;

    use super::*;

    fn finds(keyword: &str, text: &str) -> bool {
        Keywords::new(&[(0, keyword)]).unwrap().rules_matching(text) == [0]
    }

    #[test]
    fn matches_words_as_people_type_them() {
        for (keyword, text) in [
            ("refund", "A REFUND, please"),
            ("退款", "我想申请退款"),
            ("vpn", "我的VPN连不上"),
            ("vpn", "ＶＰＮが遅い"),
            ("환불", "환불을 원합니다"),
            ("café", "the cafe\u{301} is shut"),
            ("straße", "STRASSE 5"),
            ("οδός", "ΟΔΌΣ"),
            ("money back", "my money\r\n  back"),
            ("can't", "I can’t log in"),
            ("c++", "is c++17 fine?"),
        ] {
            assert!(finds(keyword, text), "{keyword} in {text}");
        }
    }

    #[test]
    fn ignores_parts_of_words() {
        for (keyword, text) in [
            ("refund", "nonrefundable"),
            ("cat", "concatenate cat_food"),
            ("cafe", "café"),
            ("возврат", "невозвратный"),
            ("कम", "कमी"),
        ] {
            assert!(!finds(keyword, text), "{keyword} in {text}");
        }
    }

    #[test]
    fn overlapping_keywords_match_for_each_rule() {
        let keywords = Keywords::new(&[(0, "card fee"), (1, "credit card"), (2, "car")]).unwrap();
        assert_eq!(keywords.rules_matching("credit card fee"), [0, 1]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_word_is_found_in_any_normal_form(word in "\\p{Letter}{1,8}", around in "\\PC{0,12}") {
            for form in [word.nfd().collect::<String>(), word.nfkc().collect()] {
                let text = format!("{around} {form} {around}");
                prop_assert!(finds(&word, &text));
            }
        }
    }
}
