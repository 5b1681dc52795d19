//! Bounds the text that routing reads.

use std::borrow::Cow;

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
    let head = whole_head.map_or(head, |(kept, _)| kept);
    let tail = whole_tail.map_or(tail, |(_, kept)| kept);
    format!("{head}\n{tail}").into()
}

/// Like [`ends`], but with whole lines where it has lines, since half a line of a log could pass
/// for a sentence.
pub(crate) fn outer_lines(text: &str, max_bytes: usize) -> Cow<'_, str> {
    let Some((head, tail)) = both_ends(text, max_bytes) else { return text.into() };
    if !head.contains('\n') && !tail.contains('\n') {
        return format!("{head} {tail}").into();
    }
    let head = head.rsplit_once('\n').map_or(head, |(kept, _)| kept);
    let tail = tail.split_once('\n').map_or(tail, |(_, kept)| kept);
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

    #[test]
    fn keeps_whole_words_from_both_ends() {
        assert_eq!(ends("one two three four five six", 20), "one two\nfive six");
        assert_eq!(ends("一二三四五六七", 14), "一二\n六七");
    }
}
