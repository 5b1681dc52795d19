//! Which texts a model can read. An English model gives Chinese text high cosines that mean nothing.

use std::collections::HashMap;
use std::sync::Arc;

use unicode_script::{Script, UnicodeScript};
use usher_router_config::is_unspaced;
use whatlang::{Detector, Lang};

use crate::lexicon::{Lexicon, Tokens, words};

/// English vocabularies hold a few hundred stray characters of other scripts. A model that was
/// trained on a script has many more tokens of it.
const TOKENS_OF_A_KNOWN_SCRIPT: usize = 1000;
/// A policy is not English once this part of its skills has no English text.
const FOREIGN_SHARE: f32 = 0.05;

/// Words that nearly any English request has one of, and that related languages do not have.
const ENGLISH_WORDS: &str = "the my you your what how can please and with for that this is are it of from at \
    have need want when where which why about does not get find show tell up any some would should";

/// The commonest words of the other languages in Latin letters, less those that English has too.
const FOREIGN_WORDS: &str = "der das den dem des ein eine einen einem einer und ist sind nicht ich mir mich mein \
    meine meinen wie wird es zu zum zur mit auf im um von bitte alle kann sie wir heute morgen auch noch wo wann \
    el los las una unos del por para que mi mis yo su es como donde hay quiero necesito puedo hoy tengo \
    le les du une et je mon mes pour avec est pas sur dans qui quel quelle vous au aux ce \
    il lo gli di che della alle alla nel mia mio miei sono ho ci tutte tutti oggi domani dammi quali quanto un la de en \
    da na os uma meu minha não het een ik mijn niet van voor zijn wat hoe naar och att jag inte det og er jeg ikke til \
    nie się jak czy jest bir ve bu için saya yang dan untuk apa ini ada tidak di je se za da li";
/// Only this many words of a request are used to detect its language.
const JUDGED_WORDS: usize = 32;

/// The scripts and languages that a model supports.
#[derive(Clone, Default)]
pub struct LanguageSupport {
    /// `None` for a model that cannot be inspected, which is taken to read everything.
    scripts: Option<Vec<Script>>,
    /// The tokenizer of a model that reads only English.
    english: Option<Arc<dyn Tokens>>,
}

impl LanguageSupport {
    /// Inferred from the tokenizer's vocabulary.
    pub(crate) fn of(tokenizer: Arc<dyn Tokens>) -> Self {
        let mut tokens = HashMap::<Script, usize>::new();
        for token in tokenizer.all() {
            if let Some(letter) = token.chars().find(|c| c.is_alphabetic()) {
                *tokens.entry(script(letter)).or_default() += 1;
            }
        }
        // A byte-level vocabulary spells everything in Latin letters, and so says nothing.
        if tokenizer.id_of("Ġthe").is_some() {
            return Self::default();
        }
        tokens.retain(|_, count| *count >= TOKENS_OF_A_KNOWN_SCRIPT);
        let scripts: Vec<Script> = tokens.into_keys().collect();
        // To know only the Latin script and "the" means English in practice.
        let is_english = scripts == [Script::Latin] && tokenizer.id_of("the").is_some();
        Self { scripts: Some(scripts), english: is_english.then_some(tokenizer) }
    }

    /// The vocabulary of a model that reads only English.
    pub(crate) fn english(&self) -> Option<&Arc<dyn Tokens>> {
        self.english.as_ref()
    }

    pub(crate) fn reads(&self, text: &str) -> bool {
        text.contains(char::is_alphabetic)
            && self.scripts.as_ref().is_none_or(|known| is_mostly_in(text, known))
    }
}

/// Japanese mixes three scripts, so they count as one.
fn script(letter: char) -> Script {
    match letter.script() {
        Script::Hiragana | Script::Katakana => Script::Han,
        script => script,
    }
}

/// A name or a quoted word in another script does not count against a sentence.
fn is_mostly_in(text: &str, scripts: &[Script]) -> bool {
    if text.is_ascii() && scripts.contains(&Script::Latin) {
        return true;
    }
    let mut known = 0;
    let mut unknown = 0;
    let has_script = |c: &char| !matches!(c.script(), Script::Common | Script::Inherited);
    for letter in text.chars().filter(|c| c.is_alphabetic()).filter(has_script) {
        let weight = if is_unspaced(letter) { 3 } else { 1 };
        *(if scripts.contains(&script(letter)) { &mut known } else { &mut unknown }) += weight;
    }
    known >= 2 * unknown
}

/// Whether a request is in another language than English, by which of its words `lexicon` knows.
/// Detectors that go by letters alone need longer texts than most requests are.
pub(crate) fn is_foreign_request(text: &str, lexicon: &Lexicon) -> bool {
    if !is_mostly_in(text, &[Script::Latin]) {
        return true;
    }
    let has_unspaced_word =
        text.chars().filter(|c| c.is_alphabetic() && is_unspaced(*c)).count() >= 2;
    let is_listed = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    let mut english = 0.0;
    let mut foreign = 0.0;
    let mut foreign_words = 0;
    for word in words(text).take(JUDGED_WORDS) {
        let lower = word.text.to_lowercase();
        let stem = lower.split(['\'', '’']).max_by_key(|piece| piece.len()).unwrap_or_default();
        // A positive value is evidence for English.
        let evidence: f32 = match stem {
            _ if is_listed(ENGLISH_WORDS, stem) => 1.0,
            _ if is_listed(FOREIGN_WORDS, stem) || !stem.is_ascii() => -1.0,
            _ if stem.len() <= 2 => 0.0,
            _ if lexicon.knows(stem) => {
                if stem.len() > 3 {
                    0.6
                } else {
                    0.3
                }
            }
            _ if lexicon.is_compound(stem) || !stem.contains(['a', 'e', 'i', 'o', 'u']) => 0.0,
            _ if lexicon.correction(stem).is_some() => -0.1,
            _ => -0.7,
        };
        // Names come from any language, but German also gives its nouns capitals.
        let weight = if word.is_name { 0.25 } else { 1.0 };
        english += if word.is_name { 0.0 } else { evidence.max(0.0) };
        foreign -= weight * evidence.min(0.0);
        foreign_words += usize::from(evidence < 0.0);
    }
    match english > 0.0 {
        true => foreign >= 0.9 && foreign > 1.2 * english && foreign_words >= 2,
        false => foreign >= 0.9 || has_unspaced_word,
    }
}

/// Whether `text` is clearly not English, with no vocabulary to go by. An unclear text counts as English.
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

/// Whether an English model can find nearly every skill by its triggers. Those of each skill are also
/// read together, since more text is easier to tell.
pub(crate) fn are_mostly_english<'a>(skills: impl Iterator<Item = Vec<&'a str>>) -> bool {
    let mut total = 0;
    let mut foreign = 0;
    // A sample is enough to find a share, however large the policy.
    for triggers in skills.take(2000) {
        let sample = &triggers[..triggers.len().min(10)];
        let in_latin = sample.iter().filter(|text| is_mostly_in(text, &[Script::Latin]));
        let together = in_latin.copied().collect::<Vec<_>>().join(" ");
        total += 1;
        foreign += usize::from(sample.iter().all(|text| is_foreign(text)) || is_foreign(&together));
    }
    (foreign as f32) < FOREIGN_SHARE * total as f32
}

/// Arabic and Hebrew are nearly always written without their vowel points, so models do not know those.
pub(crate) fn is_vowel_point(c: char) -> bool {
    matches!(c, '\u{591}'..='\u{5bd}' | '\u{5bf}' | '\u{5c1}' | '\u{5c2}' | '\u{5c7}')
        || matches!(c, '\u{64b}'..='\u{652}' | '\u{670}')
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
