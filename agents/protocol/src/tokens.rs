//! Token counts for text that no agent has counted.

use std::sync::LazyLock;

use tiktoken_rs::CoreBPE;

/// Past this many bytes, a sample is counted and the result scaled, so the work is bounded.
const MAX_COUNTED: usize = 256 * 1024;
/// Byte-pair encoding slows down on long runs without a break, so text is counted in pieces.
const PIECE: usize = 2 * 1024;
const TYPICAL_BYTES_PER_TOKEN: u64 = 4;

/// Loaded on first use: it is large, and a gateway whose agents all report usage may never need it.
static TOKENIZER: LazyLock<Option<CoreBPE>> = LazyLock::new(|| tiktoken_rs::o200k_base().ok());

/// Loads the tokenizer now, and not when it is first needed. This blocks.
pub fn load() {
    LazyLock::force(&TOKENIZER);
}

/// A guess from length alone, for when there is no time to count.
pub fn rough(bytes: u64) -> u64 {
    bytes.div_ceil(TYPICAL_BYTES_PER_TOKEN)
}

/// Counts `texts` with the `o200k_base` tokenizer. This blocks, so call it off the I/O threads.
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
            tokens += tokenizer.count_ordinary(piece);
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
    fn samples_a_huge_text() {
        let counted = count(["Hi", &" word".repeat(2_000_000)]);
        assert!(counted.abs_diff(2_000_000) < 2000, "{counted}");
    }
}
