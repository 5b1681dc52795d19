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
/// Unicode's rules are slow, so they get only the characters that need them.
pub(crate) fn fold(text: &str) -> String {
    let (mut folded, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(start) = first_non_ascii(rest.as_bytes()) {
        let end = start + rest[start..].bytes().take_while(|byte| !byte.is_ascii()).count();
        // An accent may belong to the letter before it.
        let (ascii, stretch) = rest[..end].split_at(start.saturating_sub(1));
        folded.push_str(ascii);
        fold_stretch(stretch, &mut folded);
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

fn fold_stretch(stretch: &str, folded: &mut String) {
    let mut push = |piece: &str, known| match known {
        Some(c) => folded.push(c),
        None if piece.is_empty() => {}
        None => folded.extend(fold_by_rules(piece.chars())),
    };
    let (mut start, mut known) = (0, None);
    for (at, c) in stretch.char_indices() {
        let next = remembered(c);
        if next.is_some() {
            push(&stretch[start..at], known);
            start = at;
        }
        known = next;
    }
    push(&stretch[start..], known);
}

/// [`fold_alone`], worked out for a page of 256 characters when one of them is first seen.
fn remembered(c: char) -> Option<char> {
    static PAGES: [OnceLock<Box<[Option<char>; 256]>>; 512] = [const { OnceLock::new() }; 512];
    let (page, place) = (c as usize / 256, c as usize % 256);
    let fold_at = |place| fold_alone(char::from_u32((256 * page + place) as u32)?);
    PAGES.get(page)?.get_or_init(|| Box::new(array::from_fn(fold_at)))[place]
}

/// What `c` folds to, if that is one character, and nothing before it can combine with it.
fn fold_alone(c: char) -> Option<char> {
    let starts_afresh =
        |c: char| canonical_combining_class(c) == 0 && is_nfkc_quick(once(c)) == IsNormalized::Yes;
    let mut folded = fold_by_rules(once(c));
    let first = folded.next().filter(|first| starts_afresh(*first))?;
    (folded.next().is_none() && c.nfkd().next().is_some_and(starts_afresh)).then_some(first)
}

fn fold_by_rules(text: impl Iterator<Item = char>) -> impl Iterator<Item = char> {
    text.nfkd().default_case_fold().nfkc().map(|c| match c {
        '’' => '\'',
        _ if c.is_whitespace() && !c.is_ascii() => ' ',
        _ => c,
    })
}

/// Works on bytes, many at a time: going from word to word would cost more than a search.
pub(crate) fn single_spaced(folded: String) -> String {
    let mut bytes = folded.into_bytes();
    for byte in &mut bytes {
        *byte = if (b'\t'..=b'\r').contains(byte) { b' ' } else { *byte };
    }
    let (mut single, mut rest) = (Vec::with_capacity(bytes.len()), bytes.as_slice());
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
