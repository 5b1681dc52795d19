//! TF-IDF over character n-grams. It catches the rare words and names that a small model blurs.

use std::collections::HashMap;

use usher_router_config::{fold, is_unspaced};

/// Weights by n-gram id. With the n-grams that no trigger has, their length is 1.
pub(super) type Sparse = Vec<(u32, f32)>;

pub(super) struct Vocabulary {
    /// Each n-gram's id, and how many texts have it.
    grams: HashMap<u64, (u32, u32)>,
    texts: usize,
}

impl Vocabulary {
    pub(super) fn of(texts: &[&str]) -> Self {
        let mut grams = HashMap::new();
        for (gram, _) in texts.iter().flat_map(|text| counted_grams(text)) {
            let next_id = grams.len() as u32;
            grams.entry(gram).or_insert((next_id, 0)).1 += 1;
        }
        Self { grams, texts: texts.len() }
    }

    pub(super) fn len(&self) -> usize {
        self.grams.len()
    }

    pub(super) fn weigh(&self, text: &str) -> Sparse {
        let mut weights = Vec::new();
        let mut squares = 0.0;
        for (gram, count) in counted_grams(text) {
            let known = self.grams.get(&gram);
            let rarity = ((1 + self.texts) as f32 / (1 + known.map_or(0, |known| known.1)) as f32)
                .ln()
                + 1.0;
            let weight = (1.0 + (count as f32).ln()) * rarity;
            squares += weight * weight;
            weights.extend(known.map(|(id, _)| (*id, weight)));
        }
        weights.iter_mut().for_each(|(_, weight)| *weight /= squares.sqrt());
        weights
    }
}

/// Three to five characters within a word, or one to two in scripts without spaces.
fn counted_grams(text: &str) -> Vec<(u64, usize)> {
    let characters: Vec<char> = fold(text).chars().collect();
    let kind = |c: char| c.is_alphanumeric().then(|| !c.is_ascii() && is_unspaced(c));
    let mut grams = Vec::new();
    for run in characters.chunk_by(|a, b| kind(*a) == kind(*b)) {
        let (word, sizes) = match kind(run[0]) {
            Some(true) => (run.to_vec(), 1..=2),
            Some(false) => ([&[' '], run, &[' ']].concat(), 3..=5),
            None => continue,
        };
        let hash = |gram: &[char]| {
            gram.iter().fold(0_u64, |hash, c| {
                hash.wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(u64::from(*c))
            })
        };
        grams.extend(sizes.flat_map(|size| word.windows(size).map(hash)));
    }
    grams.sort_unstable();
    grams.chunk_by(u64::eq).map(|same| (same[0], same.len())).collect()
}
