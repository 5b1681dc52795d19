//! The words that an English model and a policy know. They tell typos from other languages.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use tokenizers::{Decoder, Model, Normalizer, PostProcessor, PreTokenizer, TokenizerImpl};

/// A longer word is no typo of one in the vocabulary.
const MAX_WORD_BYTES: usize = 20;
/// Correcting one word costs a few hundred look-ups.
const MAX_CORRECTED_WORDS: usize = 16;
/// BERT's vocabulary is in order of frequency. Up to this token, its words are everyday ones.
const LAST_EVERYDAY_TOKEN: u32 = 6000;
/// Its first thousand or so words.
const LAST_BASIC_TOKEN: u32 = 3000;
const SUFFIXES: [&str; 13] =
    ["s", "es", "d", "r", "ed", "ing", "er", "ers", "ly", "able", "ment", "ness", "less"];
/// Contractions that are often typed without the apostrophe. They are not typos of other words.
const CONTRACTIONS: [&str; 12] = [
    "cant", "wont", "dont", "isnt", "hasnt", "wasnt", "didnt", "doesnt", "havent", "arent", "ive",
    "im",
];
/// In a shorter word, a changed or added letter more often makes another real word than a typo.
const MIN_LETTERS_FOR_ANY_EDIT: usize = 7;
const KEYBOARD: [&str; 3] = ["qwertyuiop", "asdfghjkl", "zxcvbnm"];
const VOWELS: &[u8] = b"aeiouy";

/// A tokenizer's vocabulary, whatever its model.
pub(crate) trait Tokens: Send + Sync {
    fn id_of(&self, token: &str) -> Option<u32>;

    fn all(&self) -> Box<dyn Iterator<Item = String> + '_>;
}

impl<M, N, Pre, Post, D> Tokens for TokenizerImpl<M, N, Pre, Post, D>
where
    Self: Send + Sync,
    M: Model,
    N: Normalizer,
    Pre: PreTokenizer,
    Post: PostProcessor,
    D: Decoder,
{
    fn id_of(&self, token: &str) -> Option<u32> {
        self.token_to_id(token)
    }

    fn all(&self) -> Box<dyn Iterator<Item = String> + '_> {
        Box::new((0..self.get_vocab_size(false) as u32).filter_map(|id| self.id_to_token(id)))
    }
}

pub(crate) struct Lexicon {
    tokenizer: Arc<dyn Tokens>,
    /// How often the policy's texts have each word, in lower case.
    policy_words: HashMap<String, u32>,
}

/// A word of a text that is not part of a code, a path or an address.
pub(crate) struct Word<'a> {
    pub(crate) text: &'a str,
    /// Whether it has a capital that the start of a sentence does not explain.
    pub(crate) is_name: bool,
}

pub(crate) fn words(text: &str) -> impl Iterator<Item = Word<'_>> {
    let mut starts_sentence = true;
    text.split_whitespace().filter_map(move |token| {
        let is_first =
            std::mem::replace(&mut starts_sentence, token.ends_with(['.', '?', '!', ':']));
        let text = token.trim_matches(|c: char| !c.is_alphanumeric() && !"_/\\@#$`-".contains(c));
        let is_word =
            !text.is_empty() && text.chars().all(|c| c.is_alphabetic() || "'’".contains(c));
        let is_name = text.chars().skip(is_first.into()).any(char::is_uppercase) && text != "I";
        is_word.then_some(Word { text, is_name })
    })
}

impl Lexicon {
    pub(crate) fn new<'a>(
        tokenizer: Arc<dyn Tokens>,
        texts: impl Iterator<Item = &'a str>,
    ) -> Self {
        let mut policy_words = HashMap::<String, u32>::new();
        for word in texts.flat_map(|text| text.split(|c: char| !c.is_alphabetic())) {
            if word.is_ascii() {
                *policy_words.entry(word.to_ascii_lowercase()).or_default() += 1;
            }
        }
        Self { tokenizer, policy_words }
    }

    /// Whether `word`, in lower case, is in the policy or the vocabulary, or is another form of
    /// one that is.
    pub(crate) fn knows(&self, word: &str) -> bool {
        let has = |word: &str| self.policy_words.contains_key(word) || self.token(word).is_some();
        let has_stem = |suffix: &&str| {
            let shortest = if *suffix == "s" { 3 } else { 4 };
            let stem = word.strip_suffix(suffix).filter(|stem| stem.len() >= shortest);
            stem.is_some_and(|stem| match *suffix {
                "d" | "r" => stem.ends_with('e') && has(stem),
                "ing" => has(stem) || has(&format!("{stem}e")),
                _ => has(stem),
            })
        };
        let is_stem = || {
            word.len() >= 4 && ["s", "d", "ed"].iter().any(|suffix| has(&format!("{word}{suffix}")))
        };
        has(word) || CONTRACTIONS.contains(&word) || SUFFIXES.iter().any(has_stem) || is_stem()
    }

    pub(crate) fn token(&self, word: &str) -> Option<u32> {
        self.tokenizer.id_of(word)
    }

    /// Whether `word` is two everyday words, as "payslip" is.
    pub(crate) fn is_compound(&self, word: &str) -> bool {
        let is_common =
            |part: &str| self.token(part).is_some_and(|token| token <= 2 * LAST_EVERYDAY_TOKEN);
        let is_seam = |at: usize| {
            word.split_at_checked(at).is_some_and(|(a, b)| is_common(a) && is_common(b))
        };
        word.len() <= MAX_WORD_BYTES && (3..word.len().saturating_sub(3)).any(is_seam)
    }

    /// `text` with its typos corrected.
    pub(crate) fn correct_typos<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let is_typo = |word: &Word<'_>| !word.is_name && !self.knows(&word.text.to_lowercase());
        let mut corrected = String::new();
        let mut copied = 0;
        for word in words(text).filter(is_typo).take(MAX_CORRECTED_WORDS) {
            if let Some(correction) = self.correction(word.text) {
                let start = word.text.as_ptr().addr() - text.as_ptr().addr();
                corrected.extend([&text[copied..start], &correction]);
                copied = start + word.text.len();
            }
        }
        if copied == 0 { text.into() } else { (corrected + &text[copied..]).into() }
    }

    /// The word that an unknown one is a typo of: one of the policy's, or else a common one.
    pub(crate) fn correction(&self, word: &str) -> Option<String> {
        let may_be_name = word.starts_with(char::is_uppercase);
        let word = &word.to_lowercase();
        let letters = word.as_bytes();
        let is_abbreviation = letters.len() == 3 && !letters.iter().any(|c| VOWELS.contains(c));
        if !(3..=MAX_WORD_BYTES).contains(&letters.len())
            || !letters.iter().all(u8::is_ascii_lowercase)
            || is_abbreviation
        {
            return None;
        }
        // The shorter a word is, the more words it is one edit from.
        let last_token = match letters.len() {
            ..=4 if letters.iter().any(|c| VOWELS.contains(c)) => LAST_BASIC_TOKEN,
            _ if may_be_name => LAST_EVERYDAY_TOKEN,
            _ => u32::MAX,
        };
        let is_compound = self.is_compound(word);
        let mut best: Option<(_, String)> = None;
        for_each_edit(letters, |edited, is_likely| {
            let Ok(edited) = str::from_utf8(edited) else { return };
            let uses = self.policy_words.get(edited).copied().unwrap_or(0);
            if (uses == 0 && is_compound) || (!is_likely && (uses == 0 || letters.len() < 5)) {
                return;
            }
            let token = self.token(edited).filter(|token| *token <= last_token);
            let rank = (uses == 0, !is_likely, token.unwrap_or(0));
            if (uses > 0 || token.is_some()) && best.as_ref().is_none_or(|(known, _)| rank < *known)
            {
                best = Some((rank, edited.to_owned()));
            }
        });
        best.map(|(_, correction)| correction)
    }
}

/// Calls `visit` with each word that is one edit from `word`, and whether that edit is a common typo.
fn for_each_edit(word: &[u8], mut visit: impl FnMut(&[u8], bool)) {
    let mut edited = Vec::with_capacity(word.len() + 1);
    let mut splice = |at: usize, removed: usize, added: &[u8], is_likely: bool| {
        edited.clear();
        edited.extend(word[..at].iter().chain(added).chain(&word[at + removed..]));
        visit(&edited, is_likely);
    };
    for (at, &letter) in word.iter().enumerate() {
        if let Some(&next) = word.get(at + 1) {
            splice(at, 2, &[next, letter], true);
        }
        let is_long = word.len() >= MIN_LETTERS_FOR_ANY_EDIT;
        if word.len() > 3 {
            let mut neighbours =
                word[at.saturating_sub(1)..].iter().take(if at == 0 { 2 } else { 3 });
            let is_doubled = word.get(at + 1) == Some(&letter);
            splice(
                at,
                1,
                &[],
                is_doubled || (is_long && neighbours.any(|other| are_adjacent(letter, *other))),
            );
        }
        for other in b'a'..=b'z' {
            let are_vowels = VOWELS.contains(&letter) && VOWELS.contains(&other);
            // The first letter is seldom wrong, and tells "deactivate" from "reactivate".
            if at > 0 {
                splice(at, 1, &[other], is_long && (are_vowels || are_adjacent(letter, other)));
            }
            splice(at + 1, 0, &[other], true);
        }
    }
    (b'a'..=b'z').for_each(|first| splice(0, 0, &[first], false));
}

/// Whether two keys are side by side.
fn are_adjacent(a: u8, b: u8) -> bool {
    KEYBOARD
        .iter()
        .any(|row| row.as_bytes().windows(2).any(|pair| pair == [a, b] || pair == [b, a]))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::encoder::ModelFiles;
    use crate::language::is_foreign_request;

    fn lexicon() -> Lexicon {
        let files =
            ModelFiles::find("sentence-transformers/all-MiniLM-L6-v2", Path::new("")).unwrap();
        let tokenizer =
            tokenizers::Tokenizer::from_file(files.required("tokenizer.json").unwrap()).unwrap();
        Lexicon::new(
            Arc::new(tokenizer.into_inner()),
            ["Refund my invoice", "Reactivate the VPN"].into_iter(),
        )
    }

    #[test]
    fn corrects_typos_and_leaves_names_codes_and_rare_words() {
        let lexicon = lexicon();
        assert_eq!(
            lexicon.correct_typos("Plaese refnd teh invioce, thnaks!"),
            "please refund the invoice, thanks!"
        );
        for text in [
            "Okta wont let Pasword Inc. or Jhon in",
            "see INV-refnd, refnd_id, ./refnd and refnd@example.com",
            "deactivate my login, cron job and payslips",
        ] {
            assert_eq!(lexicon.correct_typos(text), text);
        }
    }

    #[test]
    fn tells_short_foreign_requests_from_typos_and_jargon() {
        let lexicon = lexicon();
        for text in
            ["alle Wecker löschen", "è caldo?", "Mijn kortingscode werkt niet", "播放GaryLeeConner"]
        {
            assert!(is_foreign_request(text, &lexicon), "{text}");
        }
        for text in [
            "cant logn, pasword expierd",
            "kubernetes pod crashloop restart",
            "book a table at Café de Flore",
            "How do you say 谢谢 in English?",
            "Okta",
        ] {
            assert!(!is_foreign_request(text, &lexicon), "{text}");
        }
    }
}
