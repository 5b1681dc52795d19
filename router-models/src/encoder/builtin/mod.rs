//! The default engine: a BERT sentence encoder on int8 vector instructions, in Rust alone.

mod attention;
mod bert;
mod linear;
#[cfg(test)]
mod tests;
mod tokenizer;
mod unigram;
mod weights;

use std::sync::Arc;

use serde::Deserialize;
use tokenizers::TruncationParams;

use self::bert::{Bert, BertConfig};
use self::tokenizer::Tokenizer;
use self::weights::Weights;
use super::{Embedding, Encoder, EncoderError, LanguageSupport, ModelFiles};
use crate::vectors::normalize;

/// Part of the fingerprint. Raise it with any change that moves the vectors.
const ARITHMETIC_VERSION: u32 = 3;

/// A sentence-transformers model, read from its publisher's own files.
pub struct Builtin {
    tokenizer: Arc<Tokenizer>,
    bert: Bert,
    pooling: Pooling,
    fingerprint: String,
    language_support: LanguageSupport,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Pooling {
    Mean,
    FirstToken,
}

impl Builtin {
    /// Loads and quantises a model. One that this engine does not implement is refused.
    pub fn load(files: &ModelFiles) -> Result<Self, EncoderError> {
        #[derive(Deserialize)]
        struct SentenceConfig {
            max_seq_length: Option<usize>,
        }

        let config =
            files.json("config.json")?.ok_or_else(|| files.error("it has no config.json"))?;
        let config = BertConfig::from_json(config).map_err(|cause| files.error(cause))?;
        let pooling = read_pooling(files)?;
        let sentence_config: Option<SentenceConfig> = files.json("sentence_bert_config.json")?;
        let trained_length = sentence_config.and_then(|config| config.max_seq_length);
        let max_length = trained_length.unwrap_or(usize::MAX).min(config.max_position_embeddings);

        let bad_tokenizer = |error| files.error(format_args!("tokenizer.json: {error}"));
        let mut tokenizer =
            Tokenizer::from_file(files.required("tokenizer.json")?).map_err(bad_tokenizer)?;
        let truncation = TruncationParams { max_length, ..TruncationParams::default() };
        tokenizer.with_padding(None).with_truncation(Some(truncation)).map_err(bad_tokenizer)?;

        let path = files.required("model.safetensors")?;
        let bad_weights = |cause| files.error(format_args!("{}: {cause}", path.display()));
        let weights = Weights::open(&path).map_err(bad_weights)?;
        let fingerprint = format!(
            "builtin {ARITHMETIC_VERSION} {} {} {pooling:?} {max_length} {}",
            linear::weight_range(),
            weights.identity().map_err(bad_weights)?,
            tokenizer.get_vocab_size(false),
        );
        let bert = Bert::load(config, weights).map_err(bad_weights)?;
        let tokenizer = Arc::new(tokenizer);
        Ok(Self {
            language_support: LanguageSupport::of(tokenizer.clone()),
            tokenizer,
            bert,
            pooling,
            fingerprint,
        })
    }
}

pub(super) fn read_pooling(files: &ModelFiles) -> Result<Pooling, EncoderError> {
    #[derive(Deserialize)]
    struct Module {
        #[serde(rename = "type")]
        kind: String,
    }

    let Some(modules) = files.json::<Vec<Module>>("modules.json")? else {
        return Ok(Pooling::Mean);
    };
    let is_implemented = |module: &&Module| {
        matches!(module.kind.rsplit('.').next(), Some("Transformer" | "Pooling" | "Normalize"))
    };
    if let Some(module) = modules.iter().find(|module| !is_implemented(module)) {
        return Err(files.error(format_args!("the builtin engine has no {} module", module.kind)));
    }
    let config: serde_json::Map<_, _> = files.json("1_Pooling/config.json")?.unwrap_or_default();
    let modes = config.iter().filter_map(|(key, value)| match key.as_str() {
        "pooling_mode" => value.as_str(),
        _ => key.strip_prefix("pooling_mode_").filter(|_| value == true),
    });
    match modes.collect::<Vec<_>>()[..] {
        [] | ["mean" | "mean_tokens"] => Ok(Pooling::Mean),
        ["cls" | "cls_token"] => Ok(Pooling::FirstToken),
        ref other => {
            Err(files.error(format_args!("the builtin engine has no {} pooling", other.join("+"))))
        }
    }
}

impl Encoder for Builtin {
    fn embed(&self, texts: &[&str]) -> Result<Vec<Embedding>, EncoderError> {
        let encode = |text: &&str| self.tokenizer.encode_fast(*text, true);
        let encodings: Result<Vec<_>, _> = texts.iter().map(encode).collect();
        let encodings = encodings.map_err(|error| EncoderError::Failed(error.to_string()))?;
        let sentences: Vec<&[u32]> = encodings.iter().map(|encoding| encoding.get_ids()).collect();
        let states = self.bert.forward(&sentences).map_err(EncoderError::Failed)?;

        let width = self.bert.width();
        let mut start = 0;
        let pool = |sentence: &&[u32]| {
            let rows = start..start + sentence.len() * width;
            start = rows.end;
            let pooled = if matches!(self.pooling, Pooling::Mean) { sentence.len() } else { 1 };
            let mut meaning = fold_rows(&states.last[rows.clone()], pooled, width, |a, b| a + b);
            normalize(&mut meaning);
            let inner = |combine: fn(f32, f32) -> f32| {
                fold_rows(&states.inner[rows.clone()], sentence.len(), width, combine)
            };
            let mean =
                inner(|a, b| a + b).into_iter().map(|sum| sum / sentence.len().max(1) as f32);
            Embedding { meaning, detail: mean.chain(inner(f32::max)).collect() }
        };
        Ok(sentences.iter().map(pool).collect())
    }

    fn language_support(&self) -> &LanguageSupport {
        &self.language_support
    }

    fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// About a dozen short requests. More would save nothing, and keep the first waiting.
    fn batch_bytes(&self) -> usize {
        512
    }
}

/// Combines the first `count` rows, column by column.
fn fold_rows(
    rows: &[f32],
    count: usize,
    width: usize,
    combine: impl Fn(f32, f32) -> f32,
) -> Vec<f32> {
    let mut rows = rows.chunks_exact(width).take(count);
    let mut result = rows.next().map_or_else(|| vec![0.0; width], <[f32]>::to_vec);
    for row in rows {
        result.iter_mut().zip(row).for_each(|(result, value)| *result = combine(*result, *value));
    }
    result
}
