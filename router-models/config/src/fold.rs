//! Brings a text to one form, in which case, Unicode normal form and spacing make no difference.

use std::array;
use std::iter::once;
use std::sync::{LazyLock, OnceLock};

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
    while let Some(start) = first_that_may_change(rest.as_bytes()) {
        let unchanged = rest[start..].char_indices().skip(1).find(|(_, c)| is_unchanged(*c));
        let end = unchanged.map_or(rest.len(), |(at, _)| start + at);
        // An accent may belong to the letter before it.
        let (same, segment) =
            rest[..end].split_at(rest.floor_char_boundary(start.saturating_sub(1)));
        folded.push_str(same);
        fold_segment(segment, &mut folded);
        rest = &rest[end..];
    }
    folded.push_str(rest);
    folded.make_ascii_lowercase();
    folded
}

/// Most of a text in any script is folded already. A character's first two bytes tell, without decoding it.
fn first_that_may_change(bytes: &[u8]) -> Option<usize> {
    const BLOCK: usize = 64;
    let blocks = bytes.chunks(BLOCK).enumerate().filter(|(_, block)| !block.is_ascii());
    blocks.map(|(number, _)| number * BLOCK).find_map(|start| {
        let may_change = &*MAY_CHANGE;
        let mut pairs = bytes[start..bytes.len().min(start + BLOCK + 1)].windows(2);
        let at = pairs.position(|pair| may_change[usize::from(pair[0])] >> (pair[1] % 64) & 1 == 1);
        Some(start + at?)
    })
}

/// For each first byte in UTF-8, a bit for each second: whether some character that starts so may change.
static MAY_CHANGE: LazyLock<[u64; 256]> = LazyLock::new(|| {
    let may_change = |first: u32, second: u32| {
        let codes = match first {
            ..0xC2 => return false,
            0xC2..0xE0 => (first % 32 * 64 + second, 1),
            0xE0..0xF0 => ((first % 16 * 64 + second) * 64, 64),
            _ => return true,
        };
        (codes.0..codes.0 + codes.1).filter_map(char::from_u32).any(|c| fold_alone(c) != Some(c))
    };
    array::from_fn(|first| {
        (0..64).map(|second| u64::from(may_change(first as u32, second)) << second).sum()
    })
});

fn is_unchanged(c: char) -> bool {
    c.is_ascii() || cached_fold(c) == Some(c)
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
pub(crate) fn single_spaced(folded: String) -> Vec<u8> {
    let mut bytes = folded.into_bytes();
    for byte in &mut bytes {
        *byte = if (b'\t'..=b'\r').contains(byte) { b' ' } else { *byte };
    }
    let two_spaces = memmem::Finder::new("  ");
    if two_spaces.find(&bytes).is_none() {
        return bytes;
    }
    let mut single = Vec::with_capacity(bytes.len());
    let mut rest = bytes.as_slice();
    while let Some(at) = two_spaces.find(rest) {
        single.extend_from_slice(&rest[..=at]);
        rest = rest[at..].trim_ascii_start();
    }
    single.extend_from_slice(rest);
    single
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
        fn the_shortcuts_change_nothing(text in "([a-zA-Z<= ]{1,70}|\\p{Mark}|\\p{Hangul}|[а-яА-Я]{1,40}|[一-龥]{1,30}|\\PC){0,12}") {
            prop_assert_eq!(fold(&text), by_rules(&text));
        }

        #[test]
        fn any_white_space_becomes_one_space(text in "(\\s|[ \n]|[a-z]|\\PC){0,40}") {
            let folded = fold(&text);
            let words: Vec<&str> = folded.split_whitespace().collect();
            let spaced = String::from_utf8(single_spaced(folded.clone())).unwrap();
            prop_assert_eq!(spaced.trim_matches(' '), words.join(" "));
        }
    }
}
