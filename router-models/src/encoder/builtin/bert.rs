//! The BERT network: token ids in, one state for each token out.

use rten_simd::{SimdOp, SimdUnaryOp};
use rten_vecmath::{Gelu, Normalize, NormalizeOptions, Sum, SumSquareSub};
use serde::Deserialize;
use serde_json::Value;

use super::attention::Attention;
use super::linear::{Linear, Scratch, TOKENS_AT_ONCE};
use super::weights::{Tensor, Weights};
use crate::encoder::threads;

#[derive(Deserialize)]
pub(super) struct BertConfig {
    vocab_size: usize,
    type_vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    layer_norm_eps: f32,
    pub(super) max_position_embeddings: usize,
}

impl BertConfig {
    /// A near relative of BERT would load, and give wrong vectors, so anything else is refused.
    pub(super) fn from_json(json: Value) -> Result<Self, String> {
        for (key, implemented) in [
            ("model_type", "bert"),
            ("hidden_act", "gelu"),
            ("position_embedding_type", "absolute"),
        ] {
            if let Some(found) = json.get(key).filter(|found| *found != implemented) {
                return Err(format!(
                    "its {key} is {found}, and the builtin engine runs only \"{implemented}\""
                ));
            }
        }
        let config: Self =
            serde_json::from_value(json).map_err(|error| format!("config.json: {error}"))?;
        let sizes = [
            config.num_hidden_layers,
            config.hidden_size,
            config.intermediate_size,
            config.type_vocab_size,
        ];
        if sizes.contains(&0) || !config.hidden_size.is_multiple_of(config.num_attention_heads) {
            return Err("the sizes in config.json do not fit together".to_owned());
        }
        Ok(config)
    }
}

pub(super) struct Bert {
    config: BertConfig,
    weights: Weights,
    words: Tensor,
    /// Each position's embedding, with that of the first token type added in.
    positions: Vec<f32>,
    embedding_norm: LayerNorm,
    layers: Vec<Layer>,
}

/// One row for each token.
pub(super) struct States {
    pub(super) last: Vec<f32>,
    /// Two thirds of the way through the layers.
    pub(super) inner: Vec<f32>,
}

struct Layer {
    query_key_value: Linear,
    attention_output: Linear,
    attention_norm: LayerNorm,
    expand: Linear,
    contract: Linear,
    output_norm: LayerNorm,
}

struct LayerNorm {
    scale: Vec<f32>,
    bias: Vec<f32>,
    epsilon: f32,
}

impl Bert {
    pub(super) fn load(config: BertConfig, weights: Weights) -> Result<Self, String> {
        let width = config.hidden_size;
        let inner = config.intermediate_size;
        let norm = |name: &str| {
            let read = |part| weights.read(&format!("{name}.LayerNorm.{part}"), &[width]);
            let scale = read("weight").or_else(|error| read("gamma").map_err(|_| error))?;
            let bias = read("bias").or_else(|error| read("beta").map_err(|_| error))?;
            Ok::<_, String>(LayerNorm { scale, bias, epsilon: config.layer_norm_eps })
        };
        // Layers that share an input are stacked, so that it is quantised and packed once.
        let linear = |layer: &str, names: &[&str], outputs, inputs| {
            let mut matrix = Vec::new();
            let mut bias = Vec::new();
            for name in names {
                matrix.extend(weights.read(&format!("{layer}.{name}.weight"), &[outputs, inputs])?);
                bias.extend(weights.read(&format!("{layer}.{name}.bias"), &[outputs])?);
            }
            Ok::<_, String>(Linear::new(&matrix, bias))
        };
        let layer = |index| {
            let layer = format!("encoder.layer.{index}");
            let projections =
                ["attention.self.query", "attention.self.key", "attention.self.value"];
            Ok(Layer {
                query_key_value: linear(&layer, &projections, width, width)?,
                attention_output: linear(&layer, &["attention.output.dense"], width, width)?,
                attention_norm: norm(&format!("{layer}.attention.output"))?,
                expand: linear(&layer, &["intermediate.dense"], inner, width)?,
                contract: linear(&layer, &["output.dense"], width, inner)?,
                output_norm: norm(&format!("{layer}.output"))?,
            })
        };
        let layers = (0..config.num_hidden_layers).map(layer).collect::<Result<_, String>>()?;

        let table =
            |name: &str, rows| weights.read(&format!("embeddings.{name}.weight"), &[rows, width]);
        let mut positions = table("position_embeddings", config.max_position_embeddings)?;
        let token_types = table("token_type_embeddings", config.type_vocab_size)?;
        positions.chunks_exact_mut(width).for_each(|position| add(position, &token_types));
        let words =
            weights.tensor("embeddings.word_embeddings.weight", &[config.vocab_size, width])?;
        let embedding_norm = norm("embeddings")?;
        Ok(Self { config, weights, words, positions, embedding_norm, layers })
    }

    pub(super) fn width(&self) -> usize {
        self.config.hidden_size
    }

    /// Sentences are laid end to end, with no padding. Only attention needs to know their bounds.
    pub(super) fn forward(&self, sentences: &[&[u32]]) -> Result<States, String> {
        let width = self.width();
        let mut states = self.embed(sentences)?;
        if states.is_empty() {
            return Ok(States { last: states, inner: Vec::new() });
        }
        let mut inner = Vec::new();
        let mut attention = Attention::new(width, self.config.num_attention_heads);
        let scratch = &mut Scratch::new();
        let mut wide = Vec::new();
        let mut update = Vec::new();
        let mut attended = vec![0.0; states.len()];
        for (depth, layer) in self.layers.iter().enumerate() {
            if depth == self.layers.len() * 2 / 3 {
                inner.clone_from(&states);
            }
            layer.query_key_value.apply(&states, &mut wide, scratch)?;
            let mut start = 0;
            for sentence in sentences.iter().filter(|sentence| !sentence.is_empty()) {
                let end = start + sentence.len() * width;
                attention.apply(&wide[3 * start..3 * end], &mut attended[start..end])?;
                start = end;
                threads::yield_now();
            }
            layer.attention_output.apply(&attended, &mut update, scratch)?;
            add(&mut states, &update);
            layer.attention_norm.apply(&mut states);

            layer.expand.apply(&states, &mut wide, scratch)?;
            for values in wide.chunks_mut(TOKENS_AT_ONCE * self.config.intermediate_size) {
                threads::yield_now();
                Gelu {}.map_mut(values);
            }
            layer.contract.apply(&wide, &mut update, scratch)?;
            add(&mut states, &update);
            layer.output_norm.apply(&mut states);
        }
        Ok(States { last: states, inner })
    }

    fn embed(&self, sentences: &[&[u32]]) -> Result<Vec<f32>, String> {
        let mut states = Vec::new();
        for sentence in sentences {
            let start = states.len();
            threads::yield_now();
            for &token in *sentence {
                self.weights.append_row(&self.words, token as usize, self.width(), &mut states)?;
            }
            add(&mut states[start..], &self.positions);
        }
        self.embedding_norm.apply(&mut states);
        Ok(states)
    }
}

impl LayerNorm {
    fn apply(&self, states: &mut [f32]) {
        let width = self.scale.len();
        for token in states.chunks_exact_mut(width) {
            let mean = Sum::new(token).dispatch() / width as f32;
            let variance = SumSquareSub::new(token, mean).dispatch() / width as f32;
            let options = NormalizeOptions {
                pre_scale_bias: mean,
                scale: (variance + self.epsilon).sqrt().recip(),
                element_scale: Some(&self.scale),
                element_bias: Some(&self.bias),
                bias: 0.0,
            };
            Normalize::new_mut(token, options).dispatch();
        }
    }
}

fn add(sums: &mut [f32], values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}
