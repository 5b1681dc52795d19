//! A dense layer in int8.
//!
//! Weights have a scale for each output channel, and activations one for each token. No scale is
//! shared between tokens, so a sentence's vector never depends on its batch.

use rten_gemm::{
    GemmExecutor, GemmInputA, GemmInputB, GemmUninitOptions, PackedBMatrix, QuantParams,
};
use rten_simd::SimdOp;
use rten_tensor::Matrix;
use rten_vecmath::{MinMax, Quantize};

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
        let Scratch { gemm, quantized, scales, zero_points, sums } = scratch;
        let (tokens, outputs) = (input.len() / self.inputs, self.bias.len());
        quantized.clear();
        scales.clear();
        zero_points.clear();
        // The kernel wants uninitialised memory, so each row passes through this.
        let mut space = Vec::with_capacity(self.inputs);
        for row in input.chunks_exact(self.inputs) {
            let (low, high) = MinMax::new(row).dispatch();
            let (low, high) = (low.min(0.0), high.max(0.0));
            let scale = (high - low).max(f32::EPSILON) / 255.0;
            let zero_point = (-low / scale).round() as u8;
            let space = &mut space.spare_capacity_mut()[..row.len()];
            quantized
                .extend_from_slice(Quantize::new(row, space, 1.0 / scale, zero_point).dispatch());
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

        output.clear();
        for (row, token_scale) in sums.chunks_exact(outputs).zip(scales.iter()) {
            let channels = row.iter().zip(&self.scales).zip(&self.bias);
            output.extend(
                channels.map(|((sum, scale), bias)| *sum as f32 * scale * token_scale + bias),
            );
        }
        Ok(())
    }
}
