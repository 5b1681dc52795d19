//! The `tokenizers` library, with a smaller form of its Unigram model.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokenizers::models::TrainerWrapper;
use tokenizers::models::unigram::UnigramTrainer;
use tokenizers::{
    DecoderWrapper, Model, ModelWrapper, NormalizerWrapper, PostProcessorWrapper,
    PreTokenizerWrapper, Token, TokenizerImpl,
};

use super::unigram::Unigram;

pub(super) type Tokenizer = TokenizerImpl<
    AnyModel,
    NormalizerWrapper,
    PreTokenizerWrapper,
    PostProcessorWrapper,
    DecoderWrapper,
>;

pub(super) enum AnyModel {
    Unigram(Unigram),
    Other(Box<ModelWrapper>),
}

impl<'de> Deserialize<'de> for AnyModel {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Kind {
            #[serde(rename = "type", default)]
            name: String,
            #[serde(default)]
            byte_fallback: bool,
        }
        let json = <&RawValue>::deserialize(deserializer)?.get();
        let Kind { name, byte_fallback } = serde_json::from_str(json).map_err(Error::custom)?;
        let model = match name == "Unigram" && !byte_fallback {
            true => Unigram::from_json(json).map(Self::Unigram),
            false => serde_json::from_str(json).map(Self::Other),
        };
        model.map_err(Error::custom)
    }
}

impl Model for AnyModel {
    type Trainer = TrainerWrapper;

    fn tokenize(&self, word: &str) -> tokenizers::Result<Vec<Token>> {
        match self {
            Self::Unigram(model) => Ok(model.tokenize(word)),
            Self::Other(model) => model.tokenize(word),
        }
    }

    fn token_to_id(&self, token: &str) -> Option<u32> {
        match self {
            Self::Unigram(model) => model.id_of(token),
            Self::Other(model) => model.token_to_id(token),
        }
    }

    fn id_to_token(&self, id: u32) -> Option<String> {
        match self {
            Self::Unigram(model) => model.piece(id).map(str::to_owned),
            Self::Other(model) => model.id_to_token(id),
        }
    }

    fn get_vocab_size(&self) -> usize {
        match self {
            Self::Unigram(model) => model.len(),
            Self::Other(model) => model.get_vocab_size(),
        }
    }

    fn get_vocab(&self) -> HashMap<String, u32> {
        let ids = 0..self.get_vocab_size() as u32;
        ids.filter_map(|id| Some((self.id_to_token(id)?, id))).collect()
    }

    fn save(&self, _: &Path, _: Option<&str>) -> tokenizers::Result<Vec<PathBuf>> {
        Err("this tokenizer is only for reading".into())
    }

    fn get_trainer(&self) -> TrainerWrapper {
        match self {
            Self::Unigram(_) => UnigramTrainer::default().into(),
            Self::Other(model) => model.get_trainer(),
        }
    }
}
