//! Self-attention within one sentence, in f32.

use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions};
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};
use rten_tensor::Matrix;
use rten_vecmath::Softmax;

/// Up to this many tokens, packing each head's matrices would take longer than multiplying them.
const SHORT: usize = 40;
/// The floats in the widest vector register.
const WIDEST: usize = 16;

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
        if tokens <= SHORT && head_width.is_multiple_of(WIDEST) {
            Short { projected, output, width, head_width }.dispatch();
            return Ok(());
        }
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
            let queries = part(0)?;
            let keys = part(1)?;
            let values = part(2)?;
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

/// The same, straight from the rows.
struct Short<'a> {
    projected: &'a [f32],
    output: &'a mut [f32],
    width: usize,
    head_width: usize,
}

impl SimdOp for Short<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { projected, output, width, head_width } = self;
        let ops = isa.f32();
        let rows = projected.chunks_exact(3 * width);
        let scale = (head_width as f32).sqrt().recip();
        let weights = &mut [0.0; SHORT][..rows.len()];
        for (own, results) in rows.clone().zip(output.chunks_exact_mut(width)) {
            for head in (0..width).step_by(head_width) {
                let columns = (head..head + head_width).step_by(ops.len());
                for (weight, other) in weights.iter_mut().zip(rows.clone()) {
                    let mut sum = ops.zero();
                    for at in columns.clone() {
                        sum =
                            ops.mul_add(ops.load(&own[at..]), ops.load(&other[width + at..]), sum);
                    }
                    *weight = ops.sum(sum) * scale;
                }
                Softmax::new_mut(weights).dispatch();
                for at in columns {
                    let mut sum = ops.zero();
                    for (weight, other) in weights.iter().zip(rows.clone()) {
                        sum = ops.mul_add(
                            ops.splat(*weight),
                            ops.load(&other[2 * width + at..]),
                            sum,
                        );
                    }
                    ops.store(sum, &mut results[at..]);
                }
            }
        }
    }
}
