//! Brings a text to one form, in which case, Unicode normal form and spacing make no difference.

use std::array;
use std::iter::once;
use std::sync::OnceLock;

use caseless::Caseless;
use memchr::memmem;
use unicode_normalization::char::canonical_combining_class;
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfkc_quick};

/// Unicode's compatibility caseless form, recomposed, with ASCII apostrophes and white space.
///
/// The full Unicode algorithm is slow, so it runs only on the characters that need it.
pub fn fold(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = first_non_ascii(rest.as_bytes()) {
        let end = start + rest[start..].bytes().take_while(|byte| !byte.is_ascii()).count();
        // An accent may belong to the letter before it.
        let (ascii, segment) = rest[..end].split_at(start.saturating_sub(1));
        folded.push_str(ascii);
        fold_segment(segment, &mut folded);
        rest = &rest[end..];
    }
    folded.push_str(rest);
    folded.make_ascii_lowercase();
    folded
}

fn first_non_ascii(bytes: &[u8]) -> Option<usize> {
    const BLOCK: usize = 64;
    let skipped = BLOCK * bytes.chunks(BLOCK).position(|block| !block.is_ascii())?;
    Some(skipped + bytes[skipped..].iter().position(|byte| !byte.is_ascii())?)
}

fn fold_segment(segment: &str, folded: &mut String) {
    let mut push = |piece: &str, known| match known {
        Some(c) => folded.push(c),
        None if piece.is_empty() => {}
        None => folded.extend(fold_by_rules(piece.chars())),
    };
    let mut start = 0;
    let mut known = None;
    for (at, c) in segment.char_indices() {
        let next = cached_fold(c);
        if next.is_some() {
            push(&segment[start..at], known);
            start = at;
        }
        known = next;
    }
    push(&segment[start..], known);
}

/// [`fold_alone`], computed and cached for a page of 256 characters at a time.
fn cached_fold(c: char) -> Option<char> {
    static PAGES: [OnceLock<Box<[Option<char>; 256]>>; 512] = [const { OnceLock::new() }; 512];
    let page = c as usize / 256;
    let place = c as usize % 256;
    let fold_at = |place| fold_alone(char::from_u32((256 * page + place) as u32)?);
    PAGES.get(page)?.get_or_init(|| Box::new(array::from_fn(fold_at)))[place]
}

/// What `c` folds to, if that is one character, and nothing before it can combine with it.
fn fold_alone(c: char) -> Option<char> {
    let is_starter =
        |c: char| canonical_combining_class(c) == 0 && is_nfkc_quick(once(c)) == IsNormalized::Yes;
    let mut folded = fold_by_rules(once(c));
    let first = folded.next().filter(|first| is_starter(*first))?;
    (folded.next().is_none() && c.nfkd().next().is_some_and(is_starter)).then_some(first)
}

fn fold_by_rules(text: impl Iterator<Item = char>) -> impl Iterator<Item = char> {
    text.nfkd().default_case_fold().nfkc().map(|c| match c {
        '’' => '\'',
        _ if c.is_whitespace() && !c.is_ascii() => ' ',
        _ => c,
    })
}

/// Collapses each run of white space to one space. It scans bytes in bulk, because splitting the
/// text into words would cost more than the keyword search itself.
pub(crate) fn single_spaced(folded: String) -> String {
    let mut bytes = folded.into_bytes();
    for byte in &mut bytes {
        *byte = if (b'\t'..=b'\r').contains(byte) { b' ' } else { *byte };
    }
    let mut single = Vec::with_capacity(bytes.len());
    let mut rest = bytes.as_slice();
    let two_spaces = memmem::Finder::new("  ");
    while let Some(at) = two_spaces.find(rest) {
        single.extend_from_slice(&rest[..=at]);
        rest = rest[at..].trim_ascii_start();
    }
    single.extend_from_slice(rest);
    String::from_utf8(single).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn by_rules(text: &str) -> String {
        fold_by_rules(text.chars()).collect()
    }

    #[test]
    fn every_character_folds_by_the_rules_whole_and_in_parts() {
        for c in '\0'..'\u{20100}' {
            let text = format!("{c} {} E{c}\u{301} ᄀ{c}", c.nfd());
            assert_eq!(fold(&text), by_rules(&text), "{c:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_shortcuts_change_nothing(text in "([a-zA-Z<= ]{1,70}|\\p{Mark}|\\p{Hangul}|\\PC){0,12}") {
            prop_assert_eq!(fold(&text), by_rules(&text));
        }

        #[test]
        fn any_white_space_becomes_one_space(text in "(\\s|[ \n]|[a-z]|\\PC){0,40}") {
            let folded = fold(&text);
            let words: Vec<&str> = folded.split_whitespace().collect();
            let spaced = single_spaced(folded.clone());
            prop_assert_eq!(spaced.trim_matches(' '), words.join(" "));
        }
    }
}
