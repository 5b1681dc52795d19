//! Which texts a model can read. An English model gives Chinese text high cosines that mean nothing.

use std::collections::HashMap;

use tokenizers::Tokenizer;
use unicode_script::{Script, UnicodeScript};
use whatlang::{Detector, Lang};

use crate::keywords::is_unspaced;

/// English vocabularies hold a few hundred stray characters of other scripts. A model that was
/// trained on a script has many more tokens of it.
const TOKENS_OF_A_KNOWN_SCRIPT: usize = 1000;
/// Triggers are not English once this part of them is not.
const FOREIGN_SHARE: f32 = 0.05;

/// Words that nearly any English request has one of, and that are no words in its neighbours.
const ENGLISH_WORDS: &str = "the my you your what how can please and with for that this is are it of from at \
    have need want when where which why about does not get find show tell up any some would should";

/// The scripts that a model knows.
#[derive(Debug, Clone, Default)]
pub struct Literacy(Option<Vec<Script>>);

impl Literacy {
    /// Judged by the tokenizer's vocabulary. The default, for a model that cannot be inspected, is
    /// to read everything.
    pub(crate) fn of(tokenizer: &Tokenizer) -> Self {
        let mut tokens = HashMap::<Script, usize>::new();
        for token in
            (0..tokenizer.get_vocab_size(false) as u32).filter_map(|id| tokenizer.id_to_token(id))
        {
            if let Some(letter) = token.chars().find(|c| c.is_alphabetic()) {
                *tokens.entry(script(letter)).or_default() += 1;
            }
        }
        // A byte-level vocabulary spells everything in Latin letters, and so says nothing.
        if tokenizer.token_to_id("Ġthe").is_some() {
            return Self(None);
        }
        tokens.retain(|_, count| *count >= TOKENS_OF_A_KNOWN_SCRIPT);
        Self(Some(tokens.into_keys().collect()))
    }

    /// Whether the model knows only the Latin script, which in practice means English.
    pub(crate) fn is_latin_only(&self) -> bool {
        self.0.as_deref() == Some(&[Script::Latin])
    }

    pub(crate) fn reads(&self, text: &str) -> bool {
        text.contains(char::is_alphabetic)
            && self.0.as_ref().is_none_or(|known| is_mostly_in(text, known))
    }
}

/// Japanese mixes three scripts, which stand or fall together.
fn script(letter: char) -> Script {
    match letter.script() {
        Script::Hiragana | Script::Katakana => Script::Han,
        script => script,
    }
}

/// A name or a quoted word in another script does not count against a sentence.
fn is_mostly_in(text: &str, scripts: &[Script]) -> bool {
    let (mut known, mut unknown) = (0, 0);
    for letter in text.chars().filter(|c| c.is_alphabetic() && c.script() != Script::Common) {
        let weight = if is_unspaced(letter) { 3 } else { 1 };
        *(if scripts.contains(&script(letter)) { &mut known } else { &mut unknown }) += weight;
    }
    known >= 2 * unknown
}

/// Whether `text` is clearly not English. Short texts are hard to tell, so doubt counts as English.
pub(crate) fn is_foreign(text: &str) -> bool {
    if !is_mostly_in(text, &[Script::Latin]) {
        return true;
    }
    let text = text.to_lowercase();
    let words: Vec<&str> =
        text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect();
    let english =
        words.iter().filter(|word| ENGLISH_WORDS.split(' ').any(|common| common == **word)).count();
    if words.len() < 4 || english * 12 >= words.len() {
        return false;
    }
    let Some(likeliest) = whatlang::detect_lang(&text).filter(|language| *language != Lang::Eng)
    else {
        return false;
    };
    Detector::with_allowlist(vec![Lang::Eng, likeliest])
        .detect(&text)
        .is_some_and(|verdict| verdict.lang() != Lang::Eng && verdict.is_reliable())
}

/// Whether these skills' triggers are English. Each skill's are also read together, since more
/// text is easier to tell.
pub(crate) fn are_english<'a>(skills: impl Iterator<Item = Vec<&'a str>>) -> bool {
    let (mut foreign, mut total) = (0, 0);
    // A sample is enough to find a share, however large the policy.
    for triggers in skills.map(|triggers| triggers[..triggers.len().min(10)].to_vec()).take(2000) {
        total += triggers.len();
        foreign += match is_foreign(&triggers.join(" ")) {
            true => triggers.len(),
            false => triggers.iter().filter(|trigger| is_foreign(trigger)).count(),
        };
    }
    (foreign as f32) < FOREIGN_SHARE * total as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_other_languages_from_terse_english() {
        for text in [
            "我想申请退款",
            "Где мой заказ?",
            "Ich möchte mein Geld zurück",
            "Quiero que me devuelvan el dinero",
            "Je voudrais réserver un vol pour demain",
        ] {
            assert!(is_foreign(text), "{text}");
        }
        for text in [
            "refund",
            "kubernetes pod crashloop restart",
            "Refunds, disputed charges, invoice copies",
            "generate SQL query via natural language",
            "How do you say 谢谢 in English?",
            "book a table at Café de Flore",
        ] {
            assert!(!is_foreign(text), "{text}");
        }
    }
}
