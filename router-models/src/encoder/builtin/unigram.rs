//! SentencePiece's Unigram model, on a sorted list of pieces.
//!
//! The `tokenizers` library keeps a hash map for each node of a trie, which for the multilingual
//! model's 250,000 pieces is ten times the size of the network. This takes 7 MB.

use std::borrow::Cow;

use serde::Deserialize;
use tokenizers::Token;

/// How much less likely SentencePiece takes an unknown character to be than its rarest piece.
const UNKNOWN_PENALTY: f64 = 10.0;

pub(super) struct Unigram {
    /// The pieces in order of id, end to end.
    text: String,
    /// Where each starts in `text`, and then where the last ends.
    bounds: Vec<u32>,
    log_probabilities: Vec<f64>,
    /// The ids in order of their pieces. Of equal pieces, the last comes first.
    sorted: Vec<u32>,
    unknown: u32,
    unknown_log_probability: f64,
}

/// The last piece of the likeliest way to split a word's start.
#[derive(Clone, Copy)]
struct Step {
    id: u32,
    start: usize,
    log_probability: f64,
}

impl Unigram {
    pub(super) fn from_json(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Piece<'a>(#[serde(borrow)] Cow<'a, str>, f64);
        #[derive(Deserialize)]
        struct File<'a> {
            unk_id: u32,
            #[serde(borrow)]
            vocab: Vec<Piece<'a>>,
        }
        let File { unk_id, vocab } = serde_json::from_str(json)?;
        let ends = vocab.iter().scan(0, |end, Piece(piece, _)| {
            *end += piece.len() as u32;
            Some(*end)
        });
        let mut sorted = Vec::from_iter((0..vocab.len() as u32).rev());
        sorted.sort_by_key(|id| &vocab[*id as usize].0);
        let rarest = vocab.iter().map(|piece| piece.1).fold(f64::INFINITY, f64::min);
        Ok(Self {
            text: vocab.iter().map(|piece| &*piece.0).collect(),
            bounds: [0].into_iter().chain(ends).collect(),
            log_probabilities: vocab.iter().map(|piece| piece.1).collect(),
            sorted,
            unknown: unk_id,
            unknown_log_probability: rarest - UNKNOWN_PENALTY,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.sorted.len()
    }

    pub(super) fn piece(&self, id: u32) -> Option<&str> {
        let [start, end] = self.bounds.get(id as usize..)?.first_chunk()?;
        self.text.get(*start as usize..*end as usize)
    }

    pub(super) fn id_of(&self, piece: &str) -> Option<u32> {
        self.exactly(piece, self.starting_with(piece, &self.sorted))
    }

    /// Those of the sorted `ids` whose pieces start with `prefix`.
    fn starting_with<'a>(&self, prefix: &str, ids: &'a [u32]) -> &'a [u32] {
        let piece = |id: &u32| self.piece(*id).unwrap_or_default();
        let ids = &ids[ids.partition_point(|id| piece(id) < prefix)..];
        &ids[..ids.partition_point(|id| piece(id).starts_with(prefix))]
    }

    fn exactly(&self, piece: &str, starting_with_it: &[u32]) -> Option<u32> {
        starting_with_it.first().copied().filter(|id| self.piece(*id) == Some(piece))
    }

    /// The likeliest split of `word`, by the Viterbi algorithm. A run of unknown characters is one token.
    pub(super) fn tokenize(&self, word: &str) -> Vec<Token> {
        let mut best: Vec<Option<Step>> = vec![None; word.len() + 1];
        for (start, _) in word.char_indices() {
            let before = best[start].map_or(0.0, |step| step.log_probability);
            let mut candidates = &self.sorted[..];
            for (offset, last) in word[start..].char_indices() {
                let end = start + offset + last.len_utf8();
                candidates = self.starting_with(&word[start..end], candidates);
                let known = self.exactly(&word[start..end], candidates);
                let known = known.map(|id| (id, self.log_probabilities[id as usize]));
                let unknown = (offset == 0).then_some((self.unknown, self.unknown_log_probability));
                if let Some((id, own)) = known.or(unknown)
                    && best[end].is_none_or(|rival| before + own > rival.log_probability)
                {
                    best[end] = Some(Step { id, start, log_probability: before + own });
                }
                if candidates.is_empty() {
                    break;
                }
            }
        }

        let mut tokens = Vec::new();
        let mut end = word.len();
        while let Some(Step { id, mut start, .. }) = best[end] {
            while let Some(earlier) = best[start].filter(|step| id == self.unknown && step.id == id)
            {
                start = earlier.start;
            }
            tokens.push(Token::new(id, word[start..end].to_owned(), (start, end)));
            end = start;
        }
        tokens.reverse();
        tokens
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    use super::super::tokenizer::{AnyModel, Tokenizer};
    use crate::encoder::ModelFiles;

    #[test]
    fn any_text_gets_the_tokens_that_the_library_gives_it() {
        let model = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";
        let path =
            ModelFiles::find(model, Path::new("")).unwrap().required("tokenizer.json").unwrap();
        let ours = Tokenizer::from_file(&path).unwrap();
        let theirs = tokenizers::Tokenizer::from_file(&path).unwrap();
        assert!(matches!(ours.get_model(), AnyModel::Unigram(_)));
        assert_eq!(ours.get_vocab(true), theirs.get_vocab(true));

        let texts = "([a-zA-Z]{1,14}| | |[а-я]{1,9}|[一-龥]{1,6}|[ぁ-ん]{1,6}|[ก-ฮ]{1,6}|[0-9.]{1,9}|<unk>|</s>|\\PC{1,3}|.){0,14}";
        let config = Config {
            cases: 2000,
            rng_seed: RngSeed::Fixed(21),
            failure_persistence: None,
            ..Config::default()
        };
        let check = |text: String| {
            let [ours, theirs] = [ours.encode_fast(&*text, true), theirs.encode_fast(&*text, true)]
                .map(Result::unwrap);
            prop_assert_eq!(ours.get_ids(), theirs.get_ids());
            Ok(())
        };
        TestRunner::new(config).run(&texts, check).unwrap();
    }
}
