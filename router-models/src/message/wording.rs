//! What a sentence does, by its wording: greet, instruct a model, ask, or point elsewhere.
//!
//! These patterns are English, but for greetings. In other languages, structure alone decides.

use std::sync::LazyLock;

use regex::Regex;

use super::{Reliance, mail, prose};

pub(super) type Pattern = LazyLock<Regex>;

/// A case-insensitive pattern, compiled at its first use.
macro_rules! pattern {
    ($source:expr) => {
        std::sync::LazyLock::new(|| $crate::message::wording::compile($source))
    };
}
pub(super) use pattern;

/// Word boundaries are ASCII ones, which keep the search on its fast engine for any text.
#[expect(clippy::expect_used, reason = "every pattern is a constant that the tests use")]
pub(super) fn compile(source: &str) -> Regex {
    let source = source.replace(r"\b", r"(?-u:\b)").replace('\'', "['’]?");
    Regex::new(&format!("(?i){source}")).expect("a valid pattern")
}

/// A clause of courtesy at the start of a sentence, with the punctuation after it.
static COURTESY: Pattern = pattern!(concat!(
    r"^(?:<?@[a-z0-9._-]+>?[,: ]+|(?:",
    r"(?:hi|hello|hey|heya|hiya|howdy|yo|dear|greetings|(?:good )?(?:morning|afternoon|evening)|hallo|guten (?:tag|morgen)|sehr geehrter?|liebes?|bonjour|hola|buenos días|buongiorno|ciao|olá|你好|您好)",
    r"(?: (?:there|all|everyone|everybody|team|folks|guys|again|support|sir or madam|zusammen|(?-i:[A-Z][A-Za-z.]*)(?: team| desk)?)){0,3}",
    r"|to whom it may concern",
    r"|(?:i |we )?(?:hope|trust) (?:you|your|all|this|everything|everyone|things)\b[^,.!?:;]{0,50}",
    r"|(?:so )?(?:sorry|apologies) (?:to (?:bother|trouble|bug|disturb)|for (?:the (?:delay|late|slow|long)|bothering))[^,.!?:;]{0,30}",
    r"|(?:many )?(?:thanks|thank you|thx|cheers)(?: (?:so much|very much|a lot|again|in advance))*(?: for [^,.!?:;]{0,60})?",
    r"|(?:i'm |we're |i |we )?look(?:ing)? forward to [^,.!?:;]{0,60}",
    r"|(?:have an? (?:great|good|nice|lovely) |happy )(?:day|weekend|week|evening|monday|friday|new year|holidays)",
    r"|any help (?:is|would be) (?:much |greatly )?appreciated|(?:i )?(?:really )?appreciate (?:it|your help)",
    r"|how are you(?: doing| today)?|quick (?:q|question|one)|not urgent|no rush|funny story|ugh",
    r") *(?:[,.!?:;，！。—–]+[)( ]*|- |$))",
));
static POSTSCRIPT: Pattern =
    pattern!(r"^(p\.? ?s\b|(edit|update):|also\b|oh,? and\b|btw\b|by the way\b|one more thing\b)");
/// A sentence that tells a model how to answer, and so is a template's.
static INSTRUCTION: Pattern = pattern!(concat!(
    r"^(?:you are|you're|act as) (?:a|an|the) ",
    r"|\bthe user\b|\buser's\b|\b(?:answer|respond to|rephrase) (?:the|this|their|my) (?:[a-z-]+ ){0,2}(?:question|query|request|message)",
    r"|\b(?:use|using|based on|given|from|consider|here (?:is|are)|below (?:is|are))\b.{0,40}\b(?:context|sources|passages|excerpts|snippets|search results|knowledge base|background)\b",
    r"|\b(?:provided|retrieved|relevant|following|related|these)\b.{0,25}\b(?:context|sources|information|documents|notes|articles)\b.{0,40}\b(?:answer|respond|help|useful|relevant)",
    r"|\b(?:context|sources|documents|information)\b.{0,20}\b(?:is|are) (?:below|provided|given)",
    r"|\bif you (?:don't|do not|cannot|can't) (?:know|find|answer)|\bprior knowledge|\bcit(?:e|ations?)\b",
    r"|^(?:here (?:is|are)|here's|below (?:is|are)|these are|the following|some|relevant|related|retrieved|for (?:context|reference))\b.*:$",
    r"|^(?:please )?(?:answer|respond|reply)\b.{0,20}\b(?:using|from|based on)\b",
    r"|\b(?:your|the) (?:answer|response)s?\b|\b(?:be|keep it) (?:concise|brief)",
));
static MATERIAL: Pattern = pattern!(
    r"\b(context|sources?|documents?|docs|files?|passages?|excerpts?|snippets?|results?|articles?|notes|background|information|history|memories|logs?|output|transcript|knowledge|references?|e-?mail|thread)\b"
);
static ASKING: Pattern = pattern!(
    r"[?？]|\b(please|pls|could you|can you|would you|can (i|we|someone)|(i|we)('d| would) (like|love)|(i|we) (\S+ )?(need|want)|wondering|how (do|can|much|many))\b|请"
);
static COMPLAINING: Pattern = pattern!(
    r"\b(can't|cannot|won't|doesn't|don't|isn't|hasn't|haven't|didn't|not|no longer|unable|broken?|fail(s|ed|ing)?|error|keeps|stuck|lost|forgot|wrong|missing|crash(es|ed)?|stopped|still)\b"
);
static POINTER: Pattern = pattern!(
    r"\b(below|above|attached|following|forward(ed|ing)|fwd|fyi|take care of|deal with|this customer|unten|anbei|ci-dessous|abajo|sotto)\b|\b(this|these)( (one|e-?mail|mail|message|ticket|error|log|code|function|for|out|please|mean|is|to|with)\b| *[,.?!:]|$)|如下|以下"
);
static HERE: Pattern = pattern!(r"\b(here|this|it)\b");
static PLEA: Pattern = pattern!(
    r"\b(help|advise|thoughts|ideas?|look|handle|see|that|it|updates?|news|waiting|bump)\b"
);

/// Words that name no topic.
const EMPTY_WORDS: &str = "a an the i i'm im me my we us our you your he she they them their it it's its this that these \
    those here there is are was be been am do does did can could would will should to of for in on at with \
    from about and or but so if as any some anything something one what what's how why just only now then \
    also too please pls kindly thanks thank hi hello hey team ok okay see below above attached following \
    forward forwarded forwarding fwd fw re fyi help handle take look into deal sort out advise thoughts idea \
    ideas think got get received came email mail message asap urgent someone need want know let have has \
    update updates news still waiting answer reply bump today subject";

/// The sentences of `paragraph`, less greetings, thanks, disclaimers and a closing.
pub(super) fn substance(paragraph: &str) -> impl Iterator<Item = &str> {
    let ends_body = |(position, sentence): &(usize, &str)| {
        let is_closing = *position > 0 && sentence.contains(", ") && mail::is_valediction(sentence);
        is_closing || mail::is_disclaimer(sentence)
    };
    let body = prose::sentences(paragraph).enumerate().take_while(move |next| !ends_body(next));
    body.filter_map(|(_, mut sentence)| {
        while let Some(courtesy) = COURTESY.find(sentence).filter(|found| !found.is_empty()) {
            sentence = &sentence[courtesy.end()..];
        }
        sentence.contains(char::is_alphanumeric).then_some(sentence)
    })
}

pub(super) fn is_postscript(line: &str) -> bool {
    POSTSCRIPT.is_match(line)
}

pub(super) fn is_instruction(sentence: &str) -> bool {
    INSTRUCTION.is_match(sentence)
}

pub(super) fn names_material(line: &str) -> bool {
    MATERIAL.is_match(line)
}

pub(super) fn is_asking(sentence: &str) -> bool {
    ASKING.is_match(sentence)
}

pub(super) fn is_complaining(sentence: &str) -> bool {
    COMPLAINING.is_match(sentence)
}

/// The words of `text` that may name a topic.
pub(super) fn content_words(text: &str) -> impl Iterator<Item = &str> {
    let words =
        text.split(|c: char| !c.is_alphabetic() && c != '\'').filter(|word| !word.is_empty());
    words.filter(|word| !EMPTY_WORDS.split(' ').any(|empty| empty.eq_ignore_ascii_case(word)))
}

/// Whether these sentences only point to something else, or ask for help with it.
pub(super) fn says_little<'a>(mut sentences: impl Iterator<Item = &'a String> + Clone) -> bool {
    sentences.clone().all(|sentence| content_words(sentence).next().is_none())
        && sentences.any(|sentence| POINTER.is_match(sentence) || PLEA.is_match(sentence))
}

pub(super) fn reliance<'a>(
    mut sentences: impl Iterator<Item = &'a String> + Clone,
    has_code: bool,
) -> Reliance {
    let is_empty =
        |sentence: &String| substance(sentence).next().is_none() || is_instruction(sentence);
    if sentences.clone().all(is_empty) || says_little(sentences.clone()) {
        return Reliance::Whole;
    }
    let points =
        |sentence: &String| POINTER.is_match(sentence) || (has_code && HERE.is_match(sentence));
    if sentences.any(points) { Reliance::Partial } else { Reliance::None }
}
