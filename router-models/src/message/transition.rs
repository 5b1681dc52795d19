//! How a turn relates to the conversation before it, judged by its wording.

use super::wording::{Pattern, content_words, pattern};

/// What a turn's own wording says of its topic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Transition {
    #[default]
    None,
    /// It goes on with the last request: "now just the refunds".
    Refinement,
    /// It has a word that may stand for something earlier: "will it cost more?"
    Reference,
    /// It may be about anything: "one more thing".
    Addition,
    /// It has nothing to do with what came before: "unrelated, …".
    NewTopic,
}

const MAX_REFINEMENT_WORDS: usize = 10;
const LEAD_IN: &str = r"(?:^|[,;:—–] *| - )(?:(?:ok|okay|oh|and|so|now|also|but|anyway|totally|completely|slightly|this is|i have|i've got|a|an|one),? )*";

static NEW_TOPIC: Pattern = pattern!(&format!(
    r"{LEAD_IN}(?:unrelated(?:ly| to (?:that|this))?|separately|off.topic|moving on|switching (?:gears|topics)|on (?:an? )?(?:separate|different|unrelated|another) (?:note|topic|subject|matter)|(?:different|separate|new|unrelated) (?:question|topic|subject|issue|problem|thing|matter|request)|chang(?:e of|ing(?: the)?) (?:topics?|subjects?)|something (?:else|different)(?: entirely)?|forget (?:about )?(?:that|it)|andere frage|anderes thema|otra cosa|autre chose|换个话题)(?: now| though| here)?(?: *[,:;.!，：—–-]+ *(?:but )?| but |$)"
));
static ADDITION: Pattern = pattern!(&format!(
    r"{LEAD_IN}(?:(?:one more|another|one other|one last|next) (?:thing|question|issue|problem)|by the way|btw|while (?:i have you|i'm here|you're at it)|(?-i:^[Aa]lso))\b[ ,:;.!—–-]*"
));
static REFINEMENT: Pattern = pattern!(concat!(
    r"^(?:(?:ok|okay|great|good|now|and|then|but),? )*(?:",
    r"(?:just|only) (?:the|those|these|for|in|from|last|this)\b",
    r"|(?:(?:do )?the )?same (?:for|but|thing|with|again)\b",
    r"|(?:what|how) about (?:the|those|last|next) ",
    r"|(?:without|excluding|except|minus) ",
    r"|(?:break|split|group|sort|filter|plot|narrow|limit) (?:it|that|them|those|this)\b",
    r"|(?:will|would|does|did|is|can|could|should) that\b",
    r")|^(?:(?:ok|okay),? )?(?:(?:now|and) (?:by|per|for|with)|and the) ",
));
static REFERENCE: Pattern =
    pattern!(r"\b(it|that|those|them|one|instead|too|still|same|again|already)\b|^(yes|no|but)\b");

/// Removes the words that mark a transition, and all that comes before a new topic.
pub(super) fn find_and_remove(groups: &mut [Vec<String>]) -> Transition {
    let [sentences] = &mut groups[..] else { return Transition::None };
    for (marker, transition) in
        [(&NEW_TOPIC, Transition::NewTopic), (&ADDITION, Transition::Addition)]
    {
        let find =
            |(index, sentence): (usize, &String)| Some((index, marker.find(sentence)?.range()));
        let Some((index, found)) = sentences.iter().enumerate().find_map(find) else { continue };
        let mut rest = sentences.clone();
        if transition == Transition::NewTopic {
            rest[index].drain(..found.end);
            rest.drain(..index);
        } else {
            let gap = if found.start == 0 { "" } else { ", " };
            rest[index].replace_range(found, gap);
        }
        rest.retain(|sentence| !sentence.is_empty());
        if rest.iter().any(|sentence| content_words(sentence).next().is_some()) {
            *sentences = rest;
            return transition;
        }
    }
    match &sentences[..] {
        [only] if only.split(' ').count() <= MAX_REFINEMENT_WORDS && REFINEMENT.is_match(only) => {
            Transition::Refinement
        }
        [first, ..] if REFERENCE.is_match(first) => Transition::Reference,
        _ => Transition::None,
    }
}
