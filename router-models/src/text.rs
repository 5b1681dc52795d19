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
    if text.len() <= max_bytes {
        return text.into();
    }
    let head = &text[..text.floor_char_boundary(max_bytes / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - max_bytes / 2)..];
    // Half a word could pass for a whole one.
    let near_the_cut = |kept: &&str| kept.len() + 64 > max_bytes / 2;
    let whole_head = head.rsplit_once(char::is_whitespace).map(|(kept, _)| kept);
    let whole_tail = tail.split_once(char::is_whitespace).map(|(_, kept)| kept);
    let head = whole_head.filter(near_the_cut).unwrap_or(head);
    format!("{head}\n{}", whole_tail.filter(near_the_cut).unwrap_or(tail)).into()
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
