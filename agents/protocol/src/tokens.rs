//! Token counts for text that no agent has counted.

use std::hash::BuildHasher;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::quality::RandomState;
use tiktoken_rs::CoreBPE;

/// Past this many bytes, a sample is counted and the result scaled, so the work is bounded.
const MAX_COUNTED: usize = 256 * 1024;
/// Byte-pair encoding slows down on long runs without a break, so text is counted in pieces.
const PIECE: usize = 2 * 1024;
const TYPICAL_BYTES_PER_TOKEN: u64 = 4;

/// Loaded on first use: it is large, and a gateway whose agents all report usage may never need it.
static TOKENIZER: LazyLock<Option<CoreBPE>> = LazyLock::new(|| tiktoken_rs::o200k_base().ok());

/// The counts of recent words. The tokenizer's pattern takes some thirty times as long as a look-up.
struct WordCounts {
    hasher: RandomState,
    /// Each has a word's hash, with its count in the lowest byte. A newer word replaces an older.
    slots: Box<[AtomicU64]>,
}

static WORD_COUNTS: LazyLock<WordCounts> = LazyLock::new(|| WordCounts {
    hasher: RandomState::default(),
    slots: (0..1 << 16).map(|_| AtomicU64::new(0)).collect(),
});

impl WordCounts {
    fn count(&self, word: &str, tokenizer: &CoreBPE) -> usize {
        let hash = self.hasher.hash_one(word);
        let slot = &self.slots[hash as usize % self.slots.len()];
        let known = slot.load(Relaxed);
        if known >> 8 == hash >> 8 {
            return usize::from(known as u8);
        }
        let count = tokenizer.count_ordinary(word);
        if let Ok(small) = u8::try_from(count) {
            slot.store(hash >> 8 << 8 | u64::from(small), Relaxed);
        }
        count
    }
}

/// Cuts before each space that follows a visible character. No token spans such a place.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_cut = |at: &usize| text[..*at].ends_with(|c: char| !c.is_whitespace());
    let cuts = memchr::memchr_iter(b' ', text.as_bytes()).filter(is_cut).chain([text.len()]);
    cuts.scan(0, |start, end| Some(&text[std::mem::replace(start, end)..end]))
}

/// Whether [`count`] would start at once.
pub fn is_loaded() -> bool {
    LazyLock::get(&TOKENIZER).is_some()
}

/// Loads the tokenizer now, and not when it is first needed. This blocks.
pub fn load() {
    LazyLock::force(&TOKENIZER);
}

/// A guess from length alone, for when there is no time to count.
pub fn rough(bytes: u64) -> u64 {
    bytes.div_ceil(TYPICAL_BYTES_PER_TOKEN)
}

/// Counts `texts` with the `o200k_base` tokenizer. This blocks for long texts, and until it is loaded.
pub fn count<'a>(texts: impl IntoIterator<Item = &'a str>) -> u64 {
    let pieces: Vec<&str> = texts.into_iter().flat_map(pieces).collect();
    let total: usize = pieces.iter().map(|piece| piece.len()).sum();
    let Some(tokenizer) = &*TOKENIZER else {
        return rough(total as u64);
    };

    // Sampling by position, not by piece, gives a long text its fair weight beside short ones.
    let stride = total.div_ceil(MAX_COUNTED).max(1);
    let (mut position, mut bytes, mut tokens) = (0, 0, 0);
    for piece in pieces {
        if (position / PIECE).is_multiple_of(stride) {
            bytes += piece.len();
            tokens += words(piece).map(|word| WORD_COUNTS.count(word, tokenizer)).sum::<usize>();
        }
        position += piece.len();
    }
    scale(tokens as u64, bytes as u64, total as u64)
}

/// The tokens in `total` bytes, given that `sampled` of them held `tokens`.
pub(crate) fn scale(tokens: u64, sampled: u64, total: u64) -> u64 {
    tokens.saturating_mul(total).div_ceil(sampled.max(1))
}

/// Cuts before a space where it can, since that is where a token begins anyway.
fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut end = text.floor_char_boundary(PIECE);
        if end < text.len() {
            end = text[..end].rfind(' ').filter(|space| *space > PIECE / 2).unwrap_or(end);
        }
        let (piece, rest) = text.split_at(end);
        text = rest;
        (!piece.is_empty()).then_some(piece)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_with_a_real_tokenizer() {
        assert_eq!(count(["Hello, world!"]), 4);
        assert_eq!(count([""]), 0);
        assert_eq!(count([" word".repeat(3000).as_str()]), 3000);
    }

    #[test]
    fn counting_word_by_word_changes_nothing() {
        let tokenizer = TOKENIZER.as_ref().unwrap();
        let long = "𓀀".repeat(70);
        let pieces = [
            " ", " ", " ", "\n", "\r\n", "\t", "\u{a0}", "\u{85}", "a", "The", "'s", "42", ".",
            "/", "é", "退款", "\u{301}", &long,
        ];
        let mut random = fastrand::Rng::with_seed(21);
        for _ in 0..2000 {
            let text: String =
                (0..random.usize(..8)).map(|_| random.choice(pieces).unwrap()).collect();
            assert_eq!(count([text.as_str()]), tokenizer.count_ordinary(&text) as u64, "{text:?}");
        }
    }

    #[test]
    fn samples_a_huge_text() {
        let counted = count(["Hi", &" word".repeat(2_000_000)]);
        assert!(counted.abs_diff(2_000_000) < 2000, "{counted}");
    }
}
