//! Finds keywords as whole words, whatever their case or Unicode normal form.

use aho_corasick::{AhoCorasick, BuildError};
use caseless::Caseless;
use memchr::memmem;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use unicode_script::{Script, UnicodeScript};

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
        let patterns: Vec<String> =
            keywords.iter().map(|(_, word)| single_spaced(fold(word)).trim().to_owned()).collect();
        Ok(Self {
            automaton: AhoCorasick::new(&patterns)?,
            owners: keywords.iter().map(|(rule, _)| *rule).collect(),
            has_phrases: patterns.iter().any(|pattern| pattern.contains(' ')),
        })
    }

    /// The rules that have a keyword in `text`, in order.
    pub(crate) fn rules_matching(&self, text: &str) -> Vec<usize> {
        let mut text = fold(text);
        if self.has_phrases {
            text = single_spaced(text);
        }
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

/// Unicode's compatibility caseless form, recomposed, with ASCII apostrophes and white space.
///
/// Unicode's tables are slow, and most long texts need them only for a dash or a quote here and
/// there. Nothing combines with ASCII that follows it, so each other stretch is folded on its own,
/// with the letter before it, which an accent may belong to.
pub(crate) fn fold(text: &str) -> String {
    let (mut folded, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(start) = first_non_ascii(rest.as_bytes()) {
        let end = start + rest[start..].bytes().take_while(|byte| !byte.is_ascii()).count();
        let (ascii, stretch) = rest[..end].split_at(start.saturating_sub(1));
        folded.push_str(ascii);
        folded.extend(fold_by_tables(stretch));
        rest = &rest[end..];
    }
    folded.push_str(rest);
    folded.make_ascii_lowercase();
    folded
}

fn fold_by_tables(text: &str) -> impl Iterator<Item = char> {
    text.nfkd().default_case_fold().nfkc().map(|c| match c {
        '’' => '\'',
        _ if c.is_whitespace() && !c.is_ascii() => ' ',
        _ => c,
    })
}

fn first_non_ascii(bytes: &[u8]) -> Option<usize> {
    const BLOCK: usize = 64;
    let skipped = BLOCK * bytes.chunks(BLOCK).position(|block| !block.is_ascii())?;
    Some(skipped + bytes[skipped..].iter().position(|byte| !byte.is_ascii())?)
}

/// Works on bytes, many at a time: going from word to word would cost more than the search.
fn single_spaced(folded: String) -> String {
    let mut bytes = folded.into_bytes();
    for byte in &mut bytes {
        *byte = if (b'\t'..=b'\r').contains(byte) { b' ' } else { *byte };
    }
    let (mut single, mut rest) = (Vec::with_capacity(bytes.len()), bytes.as_slice());
    let two_spaces = memmem::Finder::new("  ");
    while let Some(at) = two_spaces.find(rest) {
        single.extend_from_slice(&rest[..=at]);
        rest = rest[at..].trim_ascii_start();
    }
    single.extend_from_slice(rest);
    String::from_utf8(single).unwrap_or_default()
}

fn is_word_boundary(text: &str, at: usize) -> bool {
    let (before, after) = text.split_at(at);
    !(before.chars().next_back().is_some_and(joins_words)
        && after.chars().next().is_some_and(joins_words))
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
pub(crate) fn is_unspaced(c: char) -> bool {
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
        fn folding_in_stretches_changes_nothing(text in "([a-zA-Z<= ]{1,70}|\\p{Mark}|\\PC){0,12}") {
            prop_assert_eq!(fold(&text), fold_by_tables(&text).collect::<String>());
        }

        #[test]
        fn any_white_space_becomes_one_space(text in "(\\s|[ \n]|[a-z]|\\PC){0,40}") {
            let folded = fold(&text);
            let words: Vec<&str> = folded.split_whitespace().collect();
            let spaced = single_spaced(folded.clone());
            prop_assert_eq!(spaced.trim_matches(' '), words.join(" "));
        }

        #[test]
        fn a_word_is_found_in_any_normal_form(word in "\\p{Letter}{1,8}", around in "\\PC{0,12}") {
            for form in [word.nfd().collect::<String>(), word.nfkc().collect()] {
                let text = format!("{around} {form} {around}");
                prop_assert!(finds(&word, &text));
            }
        }
    }
}
