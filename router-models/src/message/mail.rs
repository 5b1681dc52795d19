//! Recognises what mail programs and their users put around a message.

use super::wording::{Pattern, pattern};

static WROTE: Pattern = pattern!(
    r"\b(wrote|writes|said|schrieb|schreef|skrev|scritto|escreveu|napisa)|écrit|escribió|написал|пишет|写道|書きました"
);
static HEADER: Pattern = pattern!(
    r"^\**(from|to|cc|bcc|sent|date|subject|reply-to|importance|von|an|gesendet|datum|betreff|de|à|envoyé|objet|para|enviado( el)?|fecha|asunto|da|a|inviato|oggetto|van|aan|verzonden|onderwerp|от|кому|тема|发件人|收件人|发送时间|主题) ?[:：]"
);
static JOURNEY: Pattern = pattern!(r"^(from|to|date):");
static VALEDICTION: Pattern = pattern!(
    r"^((with )?((kind|best|warm|kindest|warmest|many) )?(regards|wishes)|(many )?thanks?( you)?( again| so much| a lot| in advance)?( (and|&) (best |kind )?regards)?|(yours )?(sincerely|faithfully|truly)( yours)?|cheers|(all the )?best|warmly|respectfully|br|rgds|thx|take care|talk soon|(mit )?(freundlichen?|viele|beste|liebe) gr(ü|ue)(ß|ss)en?|(bien )?cordialement|(un )?saludos?( cordiales)?|atentamente|cordiali saluti|met vriendelijke groet(en)?)\b[,.!]*"
);
static SENT_FROM: Pattern = pattern!(
    r"^(sent (from|via|with|using) |get outlook for |von meinem .{3,20} gesendet|envoyé de mon |enviado (desde|do) m|inviato da |发自我的)"
);
static THIS_MAIL: Pattern =
    pattern!(r"\b(this|the) (e-?mail|message|communication|transmission)\b|\bintended recipient");
static LEGAL: Pattern = pattern!(
    r"\b(confidential|privileged|intended (solely|only|for|recipient)|in error|by mistake|before printing|originated (from )?outside|scanned|unsubscribe|liability|automatically generated)"
);
static PERSONAL: Pattern = pattern!(r"\b(i|my|me)\b|\?");
static CONTACT: Pattern =
    pattern!(r"[|•·]|[^ ]@[^ ]+\.|www\.|https?://|\+?[0-9][0-9 ()./-]{7,}[0-9]");

/// Whether `line` introduces a quotation, as "On 3 March, Sam wrote:" does.
pub(super) fn is_attribution(line: &str) -> bool {
    let has_address_and_date = line.contains('@') && line.contains(|c: char| c.is_ascii_digit());
    // Zoho and GroupWise put it between marks, and end it with no colon.
    let is_banner = line.ends_with("--") || line.ends_with(">>");
    let ends_in_colon = line.ends_with([':', '：']);
    line.len() <= 200
        && ((has_address_and_date && (is_banner || ends_in_colon))
            || (ends_in_colon && WROTE.is_match(line)))
}

pub(super) fn is_reply_subject(subject: &str) -> bool {
    let prefix = subject.split_once(':').map_or("", |(prefix, _)| prefix);
    ["re", "aw", "fw", "fwd", "wg"].iter().any(|known| known.eq_ignore_ascii_case(prefix))
}

pub(super) fn is_header(line: &str) -> bool {
    HEADER.is_match(line)
}

/// Whether `lines` start with a mail's headers, in a known language or by their shape.
pub(super) fn starts_headers(lines: &[&str]) -> bool {
    let is_field = |line: &&&str| line.find([':', '：']).is_some_and(|key_bytes| key_bytes <= 24);
    let fields = &lines[..lines.iter().take(4).take_while(is_field).count()];
    match fields {
        [first, second, ..] if is_header(first) && is_header(second) => {
            // A journey has a `From`, a `To` and a `Date` too.
            fields.iter().any(|field| field.contains('@') || !JOURNEY.is_match(field))
        }
        [first, _, _, ..] => first.contains('@'),
        _ => false,
    }
}

pub(super) fn is_disclaimer(sentence: &str) -> bool {
    THIS_MAIL.is_match(sentence) && LEGAL.is_match(sentence) && !PERSONAL.is_match(sentence)
}

/// Whether `text` is a closing such as "Kind regards,", alone or with its sender's name.
pub(super) fn is_valediction(text: &str) -> bool {
    let rest = VALEDICTION.find(text).map(|found| text[found.end()..].trim());
    rest.is_some_and(|rest| rest.is_empty() || is_name(rest))
}

pub(super) fn is_closing(line: &str) -> bool {
    is_valediction(line) || SENT_FROM.is_match(line)
}

/// Whether `line` is only a name, such as a sender signs with.
pub(super) fn is_first_name(line: &str) -> bool {
    line.len() <= 12
        && line.starts_with(char::is_uppercase)
        && line.chars().all(char::is_alphabetic)
}

/// Whether the signature starts with the first of `lines`, which follow the message's body.
pub(super) fn starts_signature(lines: &[&str], starts_paragraph: bool) -> bool {
    let [line, rest @ ..] = lines else { return false };
    let next = rest.iter().take(3).find(|next| !next.is_empty());
    let is_short = |line: &str| line.split(' ').count() <= 4 && !line.ends_with(['?', '？']);
    if *line == "--" || SENT_FROM.is_match(line) {
        true
    } else if is_valediction(line) {
        let is_signed = VALEDICTION.find(line).is_some_and(|found| found.end() < line.len());
        is_signed || next.is_none_or(|next| is_card_line(next) || is_short(next))
    } else if line.ends_with([',', '，']) && is_short(line) {
        next.is_some_and(|next| is_name(next))
    } else {
        let is_dashed = line.starts_with(['-', '–', '—', '~']) && is_name(line) && is_short(line);
        let is_list = rest
            .first()
            .is_some_and(|next| next.starts_with(['-', '*', '•']) || next.starts_with("2."));
        let is_card = rest.first().is_some_and(|next| is_card_line(next)) || line.contains('|');
        starts_paragraph && !is_list && (is_dashed || (is_name(line) && is_card))
    }
}

/// Whether `line` could be on a business card.
pub(super) fn is_card_line(line: &str) -> bool {
    is_name(line) || (CONTACT.is_match(line) && line.split(' ').count() <= 12)
}

/// Whether `line` is a name or a title: a few words, nearly all of which have capitals.
fn is_name(line: &str) -> bool {
    let initials = line.split(' ').filter_map(|word| word.chars().find(|c| c.is_alphabetic()));
    let words = initials.clone().take(13).count();
    let capitals = initials.take(13).filter(|initial| initial.is_uppercase()).count();
    let is_shouted = words > 3 && !line.contains(char::is_lowercase);
    (1..=12).contains(&words)
        && 3 * capitals >= 2 * words
        && !is_shouted
        && !line.ends_with(['?', ':'])
}
