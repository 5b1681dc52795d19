//! A dense layer in int8.
//!
//! Weights have a scale for each output channel, and activations one for each token. No scale is
//! shared between tokens, so a sentence's vector never depends on its batch.

use rten_gemm::{
    GemmExecutor, GemmInputA, GemmInputB, GemmUninitOptions, PackedBMatrix, QuantParams,
};
use rten_simd::SimdOp;
use rten_tensor::Matrix;
use rten_vecmath::MinMax;

use crate::encoder::threads;
use crate::vectors::vectorised;

/// So that a long text or a batch gives way to the server as often as a short text does.
pub(super) const TOKENS_AT_ONCE: usize = 24;

type Gemm = GemmExecutor<u8, i8, i32>;

/// The largest weight. Without VNNI, x86 adds pairs of products in 16 bits, and 255 × 127 × 2
/// would overflow them.
pub(super) fn weight_range() -> f32 {
    if Gemm::new().may_saturate() { 63.0 } else { 127.0 }
}

pub(super) struct Linear {
    inputs: usize,
    weights: PackedBMatrix<i8>,
    scales: Vec<f32>,
    bias: Vec<f32>,
}

/// The kernel and the buffers that every layer of one pass reuses.
pub(super) struct Scratch {
    gemm: Gemm,
    quantized: Vec<u8>,
    scales: Vec<f32>,
    zero_points: Vec<u8>,
    sums: Vec<i32>,
}

impl Scratch {
    pub(super) fn new() -> Self {
        Self {
            gemm: Gemm::new(),
            quantized: vec![],
            scales: vec![],
            zero_points: vec![],
            sums: vec![],
        }
    }
}

impl Linear {
    /// `weights` has one row for each element of `bias`.
    pub(super) fn new(weights: &[f32], bias: Vec<f32>) -> Self {
        let inputs = weights.len() / bias.len();
        let range = weight_range();
        let mut quantized = Vec::with_capacity(weights.len());
        let quantize_row = |row: &[f32]| {
            let (low, high) = MinMax::new(row).dispatch();
            let scale = high.max(-low).max(f32::EPSILON) / range;
            // Casts truncate, and unlike `round` they vectorise on every x86.
            quantized
                .extend(row.iter().map(|weight| (weight / scale + 0.5f32.copysign(*weight)) as i8));
            scale
        };
        let scales = weights.chunks_exact(inputs).map(quantize_row).collect();
        let matrix = Matrix::from_data([bias.len(), inputs], &quantized[..]);
        Self { inputs, weights: Gemm::new().prepack_b(matrix.transposed()), scales, bias }
    }

    /// Replaces `output` with this layer's result for each row of `input`.
    pub(super) fn apply(
        &self,
        input: &[f32],
        output: &mut Vec<f32>,
        scratch: &mut Scratch,
    ) -> Result<(), String> {
        let outputs = self.bias.len();
        output.resize(input.len() / self.inputs * outputs, 0.0);
        let inputs = input.chunks(TOKENS_AT_ONCE * self.inputs);
        let mut steps = inputs.zip(output.chunks_mut(TOKENS_AT_ONCE * outputs));
        steps.try_for_each(|(input, output)| self.step(input, output, scratch))
    }

    fn step(&self, input: &[f32], output: &mut [f32], scratch: &mut Scratch) -> Result<(), String> {
        let Scratch { gemm, quantized, scales, zero_points, sums } = scratch;
        let tokens = input.len() / self.inputs;
        let outputs = self.bias.len();
        threads::yield_now();
        quantized.resize(input.len(), 0);
        scales.clear();
        zero_points.clear();
        for (row, bytes) in
            input.chunks_exact(self.inputs).zip(quantized.chunks_exact_mut(self.inputs))
        {
            let (scale, zero_point) = quantize(row, bytes);
            scales.push(scale);
            zero_points.push(zero_point);
        }

        sums.reserve(tokens * outputs);
        let sums = gemm
            .gemm_uninit(
                &mut sums.spare_capacity_mut()[..tokens * outputs],
                GemmInputA::Unpacked(Matrix::from_data([tokens, self.inputs], &quantized[..])),
                GemmInputB::Packed(&self.weights),
                GemmUninitOptions {
                    a_quant: Some(QuantParams { zero_point: zero_points }),
                    ..GemmUninitOptions::default()
                },
            )
            .map_err(|error| error.to_string())?;

        let rows = sums.chunks_exact(outputs).zip(output.chunks_exact_mut(outputs));
        for ((sums, results), token_scale) in rows.zip(scales.iter().copied()) {
            let scales = &self.scales[..outputs];
            let bias = &self.bias[..outputs];
            vectorised(
                #[inline(always)]
                || {
                    for (((result, sum), scale), bias) in
                        results.iter_mut().zip(sums).zip(scales).zip(bias)
                    {
                        *result = *sum as f32 * scale * token_scale + bias;
                    }
                },
            );
        }
        Ok(())
    }
}

/// Spreads one token's values over the bytes, and returns their scale and zero point.
fn quantize(row: &[f32], bytes: &mut [u8]) -> (f32, u8) {
    /// Adding this leaves a small number, rounded, in a float's lowest bits.
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    let (low, high) = MinMax::new(row).dispatch();
    let low = low.min(0.0);
    let high = high.max(0.0);
    let scale = (high - low).max(f32::EPSILON) / 255.0;
    let inverse = scale.recip();
    let zero_point = (-low / scale).round() as u8;
    let offset = i32::from(zero_point) - ROUNDER.to_bits() as i32;
    vectorised(
        #[inline(always)]
        || {
            for (byte, value) in bytes.iter_mut().zip(row) {
                let rounded = (value * inverse + ROUNDER).to_bits() as i32;
                *byte = rounded.wrapping_add(offset).clamp(0, 255) as u8;
            }
        },
    );
    (scale, zero_point)
}
