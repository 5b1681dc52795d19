//! TF-IDF over character n-grams. It catches the rare words and names that a small model blurs.

use foldhash::HashMap;
use usher_router_config::{fold, is_unspaced};

/// Weights by n-gram id. With the n-grams that no trigger has, their length is 1.
pub(super) type Sparse = Box<[(u32, f32)]>;

pub(super) struct Vocabulary {
    /// Each n-gram's id, and how many texts have it.
    grams: HashMap<u64, (u32, u32)>,
    texts: usize,
}

impl Vocabulary {
    pub(super) fn of(texts: &[&str]) -> Self {
        let mut grams = HashMap::default();
        for (gram, _) in texts.iter().flat_map(|text| counted_grams(text)) {
            let next_id = grams.len() as u32;
            grams.entry(gram).or_insert((next_id, 0)).1 += 1;
        }
        Self { grams, texts: texts.len() }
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
        weights.into()
    }
}

/// An inverted index, by which a text meets only those that share an n-gram with it.
pub(super) struct Postings {
    /// In order of n-gram, and then of text.
    postings: Vec<Posting>,
}

struct Posting {
    gram: u32,
    text: u16,
    /// In parts of [`FULL_WEIGHT`].
    weight: u16,
}

const FULL_WEIGHT: f32 = u16::MAX as f32;

impl Postings {
    /// It takes the first 65,536 `texts`, which is far more than a classifier is fitted to.
    pub(super) fn of<'a>(texts: impl Iterator<Item = &'a Sparse>) -> Self {
        let mut postings = Vec::new();
        for (weights, text) in texts.zip(0..=u16::MAX) {
            let posting = |&(gram, weight): &(u32, f32)| Posting {
                gram,
                text,
                weight: (weight * FULL_WEIGHT + 0.5) as u16,
            };
            postings.extend(weights.iter().map(posting));
        }
        postings.sort_unstable_by_key(|posting| {
            u64::from(posting.gram) << 16 | u64::from(posting.text)
        });
        postings.shrink_to_fit();
        Self { postings }
    }

    /// The similarity of `weights` to each of the first `count` texts.
    pub(super) fn similarities(&self, weights: &Sparse, count: usize) -> Vec<f32> {
        let mut sums = vec![0.0; count];
        for &(gram, weight) in weights {
            let scale = weight / FULL_WEIGHT;
            let first = self.postings.partition_point(|posting| posting.gram < gram);
            for posting in self.postings[first..].iter().take_while(|posting| posting.gram == gram)
            {
                let Some(sum) = sums.get_mut(usize::from(posting.text)) else { break };
                *sum += scale * f32::from(posting.weight);
            }
        }
        sums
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_inverted_index_gives_each_texts_dot_product() {
        let texts = ["refund my order", "where is my order", "退款", "", "reorder the refunds"];
        let vocabulary = Vocabulary::of(&texts);
        let rows = texts.map(|text| vocabulary.weigh(text));
        let postings = Postings::of(rows.iter());
        for request in ["order a refund", "我想退款", "xyz"].map(|text| vocabulary.weigh(text))
        {
            let found = postings.similarities(&request, rows.len());
            assert_eq!(found[..2], postings.similarities(&request, 2));
            for (row, found) in rows.iter().zip(found) {
                let pairs = row.iter().flat_map(|a| request.iter().map(move |b| (a, b)));
                let exact: f32 = pairs.filter(|(a, b)| a.0 == b.0).map(|(a, b)| a.1 * b.1).sum();
                assert!((found - exact).abs() < 1e-4, "{found} {exact}");
            }
        }
    }
}
