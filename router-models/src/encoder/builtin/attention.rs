//! Self-attention within one sentence, in f32.

use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions};
use rten_simd::SimdOp;
use rten_tensor::Matrix;
use rten_vecmath::Softmax;

pub(super) struct Attention {
    width: usize,
    head_width: usize,
    gemm: GemmExecutor,
    weights: Vec<f32>,
    head_output: Vec<f32>,
}

impl Attention {
    pub(super) fn new(width: usize, heads: usize) -> Self {
        let gemm = GemmExecutor::new();
        Self {
            width,
            head_width: width / heads,
            gemm,
            weights: Vec::new(),
            head_output: Vec::new(),
        }
    }

    /// Each row of `projected` is one token's query, key and value, side by side.
    pub(super) fn apply(&mut self, projected: &[f32], output: &mut [f32]) -> Result<(), String> {
        let Self { width, head_width, .. } = *self;
        let tokens = output.len() / width;
        self.weights.resize(tokens * tokens, 0.0);
        self.head_output.resize(tokens * head_width, 0.0);
        let multiply = |out: &mut [f32], a: Matrix<'_>, b: Matrix<'_>, alpha| {
            let options = GemmOptions { alpha, ..GemmOptions::default() };
            let result =
                self.gemm.gemm(out, GemmInputA::Unpacked(a), GemmInputB::Unpacked(b), options);
            result.map_err(|error| error.to_string())
        };

        for head in (0..width).step_by(head_width) {
            let part = |index: usize| {
                let values = &projected[index * width + head..];
                Matrix::from_slice_with_strides([tokens, head_width], values, [3 * width, 1])
                    .map_err(|error| error.to_string())
            };
            let (queries, keys, values) = (part(0)?, part(1)?, part(2)?);
            multiply(
                &mut self.weights,
                queries,
                keys.transposed(),
                (head_width as f32).sqrt().recip(),
            )?;
            for row in self.weights.chunks_exact_mut(tokens) {
                Softmax::new_mut(row).dispatch();
            }
            let weights = Matrix::from_data([tokens, tokens], &self.weights[..]);
            multiply(&mut self.head_output, weights, values, 1.0)?;
            for (row, result) in
                output.chunks_exact_mut(width).zip(self.head_output.chunks_exact(head_width))
            {
                row[head..head + head_width].copy_from_slice(result);
            }
        }
        Ok(())
    }
}
