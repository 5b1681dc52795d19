//! Bounds the text that routing reads, and finds the request within a long message.

use std::borrow::Cow;

/// A plain message up to this long is read whole. It is about as much as the encoder takes.
const MAX_WHOLE_BYTES: usize = 1000;
const MAX_PASSAGE_BYTES: usize = 400;
const MAX_PASSAGES: usize = 6;
/// How much of each end of a part is searched for the request.
const SEARCHED_BYTES: usize = 8 * 1024;

/// The texts that may be a user turn's request.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Passages {
    /// At least one.
    pub(crate) texts: Vec<String>,
    /// Whether they leave some of the turn out.
    pub(crate) trimmed: bool,
}

/// People put their question before or after what they paste, and editors wrap it in boilerplate.
/// One vector of all that would say only "a log", so the prose at each end is read on its own.
pub(crate) fn passages(parts: &[Cow<'_, str>]) -> Passages {
    let parts: Vec<&str> =
        parts.iter().map(|part| part.trim()).filter(|part| !part.is_empty()).collect();
    if let [] | [_] = parts[..] {
        let whole = parts.first().copied().unwrap_or_default();
        if whole.len() <= MAX_WHOLE_BYTES
            && (!whole.contains('\n')
                || whole.lines().all(|l| l.trim().is_empty() || is_prose(l.trim())))
        {
            return Passages { texts: vec![whole.to_owned()], trimmed: false };
        }
    }
    let outer_parts =
        parts.iter().enumerate().filter(|(index, _)| *index < 2 || index + 2 >= parts.len());
    let mut by_part: Vec<_> = outer_parts.map(|(_, part)| prose_of(part).into_iter()).collect();
    let mut texts = Vec::new();
    for _ in 0..MAX_PASSAGES {
        for text in by_part.iter_mut().filter_map(Iterator::next) {
            if texts.len() < MAX_PASSAGES && !texts.contains(&text) {
                texts.push(text);
            }
        }
    }
    if texts.is_empty() {
        texts.push(ends(parts[0], MAX_WHOLE_BYTES).into_owned());
    }
    Passages { trimmed: parts.iter().any(|part| !texts.iter().any(|text| text == part)), texts }
}

/// A part's first and last runs of prose, then its first and last sentence and its last question.
fn prose_of(part: &str) -> Vec<String> {
    if part.len() <= MAX_PASSAGE_BYTES && !part.contains('\n') && is_prose(part) {
        return vec![part.to_owned()];
    }
    let units = outer_units(part);
    // Lines of a log or a table repeat each other but for their numbers.
    let shape =
        |unit: &str| unit.chars().filter(|c| c.is_alphabetic()).take(24).collect::<String>();
    let mut repeats = std::collections::HashMap::<String, usize>::new();
    units.iter().for_each(|unit| *repeats.entry(shape(unit)).or_default() += 1);
    let is_written = |unit: &&str| is_prose(unit) && repeats[&shape(unit)] < 3;

    let runs: Vec<&[&str]> =
        units.split(|unit| !is_written(unit)).filter(|run| !run.is_empty()).collect();
    let (Some(first), Some(last)) = (runs.first(), runs.last()) else { return Vec::new() };
    let fitting = |units: &mut dyn Iterator<Item = &&str>| {
        let mut size = 0;
        units
            .take_while(|unit| {
                size += unit.len();
                size <= MAX_PASSAGE_BYTES
            })
            .count()
            .max(1)
    };
    let opening = first[..fitting(&mut first.iter())].join(" ");
    let closing = last[last.len() - fitting(&mut last.iter().rev())..].join(" ");
    let question = runs.iter().flat_map(|run| run.iter()).rfind(|unit| unit.ends_with(['?', '？']));
    let sentences =
        [question, first.first(), last.last()].into_iter().flatten().map(|unit| (*unit).to_owned());
    [opening, closing]
        .into_iter()
        .chain(sentences)
        .map(|text| ends(&text, MAX_WHOLE_BYTES).into_owned())
        .collect()
}

/// The units near each end. Half a log line could pass for a sentence, so those at a cut are left out.
fn outer_units(part: &str) -> Vec<&str> {
    let units = |text| str::lines(text).flat_map(units_of).map(str::trim).collect::<Vec<_>>();
    let Some((head, tail)) = both_ends(part, 2 * SEARCHED_BYTES) else { return units(part) };
    let mut kept = units(head);
    kept.pop();
    kept.extend(units(tail).into_iter().skip(1));
    kept
}

/// A short line whole, and a long one by sentences, with any plain words at their ends split off.
fn units_of(line: &str) -> Vec<&str> {
    let line = without_tags(line.trim());
    if line.len() <= MAX_PASSAGE_BYTES {
        return vec![line];
    }
    let mut cuts = vec![0, line.len()];
    for (at, mark) in line.match_indices(['.', '?', '!', ':', '。', '？', '！']) {
        let end = at + mark.len();
        cuts.extend((!mark.is_ascii() || line[end..].starts_with(' ')).then_some(end));
    }
    let is_machine_word =
        |word: &&str| word.contains(|c: char| c.is_ascii_digit() || "=[]{}<>".contains(c));
    let offset = |word: &str| word.as_ptr().addr() - line.as_ptr().addr();
    cuts.extend(line.split(' ').find(is_machine_word).map(offset));
    cuts.extend(line.rsplit(' ').find(is_machine_word).map(|word| offset(word) + word.len()));
    cuts.sort_unstable();
    cuts.dedup();
    cuts.windows(2).map(|cut| &line[cut[0]..cut[1]]).collect()
}

/// The inside of `<task>…</task>`, or else the line.
fn without_tags(line: &str) -> &str {
    let inside =
        || Some(line.strip_prefix('<')?.split_once('>')?.1.strip_suffix('>')?.rsplit_once("</")?.0);
    inside().unwrap_or(line)
}

/// Whether a line reads like something that a person wrote, and not like a log or code.
fn is_prose(line: &str) -> bool {
    const MACHINE_STARTS: [&str; 11] = [
        "at ",
        "File \"",
        "Traceback",
        "Caused by",
        "TRACE",
        "DEBUG",
        "INFO",
        "WARN",
        "ERROR",
        "FATAL",
        "#",
    ];
    let count = |is_counted: fn(char) -> bool| line.chars().filter(|c| is_counted(*c)).count();
    let (letters, visible) = (count(char::is_alphabetic), count(|c| !c.is_whitespace()));
    let starts_with_time = line.split(' ').take(3).any(|word| word.matches(':').count() >= 2);
    letters >= 2
        && letters * 10 >= visible * 6
        && count(|c| "=[]{}<>|\\`".contains(c)) * 25 <= visible
        && !starts_with_time
        && !MACHINE_STARTS.iter().any(|start| line.starts_with(start))
}

/// The parts as one text.
pub(crate) fn joined(mut parts: Vec<Cow<'_, str>>) -> Cow<'_, str> {
    match parts.len() {
        0 | 1 => parts.pop().unwrap_or_default(),
        _ => parts.join("\n").into(),
    }
}

/// `text` if it fits in `max_bytes`, and otherwise its two ends, where a question usually is.
pub(crate) fn ends(text: &str, max_bytes: usize) -> Cow<'_, str> {
    const LONGEST_WORD: usize = 64;
    let Some((head, tail)) = both_ends(text, max_bytes) else { return text.into() };
    // Half a word could pass for a whole one.
    let whole_head =
        head.rsplit_once(char::is_whitespace).filter(|(_, cut)| cut.len() < LONGEST_WORD);
    let whole_tail =
        tail.split_once(char::is_whitespace).filter(|(cut, _)| cut.len() < LONGEST_WORD);
    let (head, tail) =
        (whole_head.map_or(head, |(kept, _)| kept), whole_tail.map_or(tail, |(_, kept)| kept));
    format!("{head}\n{tail}").into()
}

/// `None` if all of `text` fits in `max_bytes`.
fn both_ends(text: &str, max_bytes: usize) -> Option<(&str, &str)> {
    (text.len() > max_bytes).then(|| {
        let tail_start = text.ceil_char_boundary(text.len() - max_bytes / 2);
        (&text[..text.floor_char_boundary(max_bytes / 2)], &text[tail_start..])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUESTION: &str = "Why was order 1042 charged twice?";

    #[test]
    fn finds_the_question_beside_any_paste() {
        let pastes = [
            "2026-12-25T10:00:01Z ERROR payment failed for the flight booking\n".repeat(3000),
            "worker could not reach the flight database and will try again\n".repeat(3000),
            "    at com.shop.Flights.book(Flights.java:42)\n".repeat(3000),
            r#"{"level":"error","msg":"flight 12 is late"} "#.repeat(3000),
            "```\nlet flight = book(seat[0]);\n```".to_owned(),
        ];
        for paste in pastes {
            for text in [format!("{QUESTION}\n{paste}"), format!("{paste}\n\n{QUESTION}")] {
                let expected = Passages { texts: vec![QUESTION.to_owned()], trimmed: true };
                assert_eq!(passages(&[text.into()]), expected, "{paste:.60}");
            }
        }
        let on_one_line = format!("why was I charged twice {}", "id=7 flight late ".repeat(3000));
        assert_eq!(passages(&[on_one_line.into()]).texts[0], "why was I charged twice");
    }

    #[test]
    fn reads_each_part_on_its_own() {
        let parts = [
            format!("<task>{QUESTION}</task>").into(),
            "<env>\nThe editor has no open files\n</env>".into(),
        ];
        assert_eq!(passages(&parts).texts, [QUESTION, "The editor has no open files"]);
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn passages_are_few_and_short(piece in "[a-c1 <>/.:?\n。é]{0,60}", repeats in 1..400usize, parts in 0..7usize) {
            let found = passages(&vec![piece.repeat(repeats).into(); parts]).texts;
            assert!((1..=MAX_PASSAGES).contains(&found.len()));
            assert!(found.iter().all(|text| text.len() <= MAX_WHOLE_BYTES + 1));
        }
    }

    #[test]
    fn keeps_whole_words_from_both_ends() {
        assert_eq!(ends("one two three four five six", 20), "one two\nfive six");
        assert_eq!(ends("一二三四五六七", 14), "一二\n六七");
    }
}
