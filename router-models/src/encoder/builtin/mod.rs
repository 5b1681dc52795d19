//! The default engine: a BERT sentence encoder on int8 vector instructions, in Rust alone.

mod attention;
mod bert;
mod linear;
#[cfg(test)]
mod tests;
mod weights;

use serde::Deserialize;
use tokenizers::{Tokenizer, TruncationParams};

use self::bert::{Bert, BertConfig};
use self::weights::Weights;
use super::{Encoder, EncoderError, ModelFiles};
use crate::vectors::normalize;

/// Part of the fingerprint. Raise it with any change that moves the vectors.
const ARITHMETIC_VERSION: u32 = 1;

/// A sentence-transformers model, read from its publisher's own files.
pub struct Builtin {
    tokenizer: Tokenizer,
    bert: Bert,
    pooling: Pooling,
    fingerprint: String,
}

#[derive(Debug, Clone, Copy)]
enum Pooling {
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
        Ok(Self { tokenizer, bert, pooling, fingerprint })
    }
}

fn read_pooling(files: &ModelFiles) -> Result<Pooling, EncoderError> {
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
    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, EncoderError> {
        let encode = |text: &&str| self.tokenizer.encode_fast(*text, true);
        let encodings: Result<Vec<_>, _> = texts.iter().map(encode).collect();
        let encodings = encodings.map_err(|error| EncoderError::Failed(error.to_string()))?;
        let sentences: Vec<&[u32]> = encodings.iter().map(|encoding| encoding.get_ids()).collect();
        let states = self.bert.forward(&sentences).map_err(EncoderError::Failed)?;

        let mut tokens = states.chunks_exact(self.bert.width());
        let pool = |sentence: &&[u32]| {
            let mut vector = vec![0.0; self.bert.width()];
            for (position, token) in tokens.by_ref().take(sentence.len()).enumerate() {
                if position == 0 || matches!(self.pooling, Pooling::Mean) {
                    vector.iter_mut().zip(token).for_each(|(sum, value)| *sum += value);
                }
            }
            normalize(&mut vector);
            vector
        };
        Ok(sentences.iter().map(pool).collect())
    }

    fn fingerprint(&self) -> &str {
        &self.fingerprint
    }
}
