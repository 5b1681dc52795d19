//! Unit vectors, stored row after row.

use std::ops::Range;

use rten_simd::ops::NumOps;
use rten_simd::{Isa, SimdOp};

/// Vectors of one length.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Vectors {
    dimensions: usize,
    values: Vec<f32>,
}

impl Vectors {
    pub(crate) fn from_rows<'a>(rows: impl IntoIterator<Item = &'a [f32]>) -> Self {
        let mut vectors = Self::default();
        for row in rows {
            vectors.dimensions = row.len();
            vectors.values.extend_from_slice(row);
        }
        vectors
    }

    pub(crate) fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.dimensions..][..self.dimensions]
    }

    /// The unit vector in the middle of `rows`.
    pub(crate) fn centre(&self, rows: Range<usize>) -> Vec<f32> {
        let mut centre = vec![0.0; self.dimensions];
        for row in rows {
            centre.iter_mut().zip(self.row(row)).for_each(|(sum, value)| *sum += value);
        }
        normalize(&mut centre);
        centre
    }
}

/// Scales `vector` to length 1, so that a dot product is a cosine.
pub(crate) fn normalize(vector: &mut [f32]) {
    let length = dot(vector, vector).sqrt().max(f32::MIN_POSITIVE);
    vector.iter_mut().for_each(|value| *value /= length);
}

pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    Dot(a, b).dispatch()
}

struct Dot<'a>(&'a [f32], &'a [f32]);

impl SimdOp for Dot<'_> {
    type Output = f32;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> f32 {
        use rten_simd::ops::BitOps;

        let ops = isa.f32();
        // Four running sums keep the multiplier busy while each waits for its last result.
        let (a, b) = (self.0.chunks_exact(4 * ops.len()), self.1.chunks_exact(4 * ops.len()));
        let rest: f32 = a.remainder().iter().zip(b.remainder()).map(|(a, b)| a * b).sum();
        let mut sums = [ops.zero(); 4];
        for (a, b) in a.zip(b) {
            let (a, b) = (ops.load_many::<4>(a), ops.load_many::<4>(b));
            for lane in 0..4 {
                sums[lane] = ops.mul_add(a[lane], b[lane], sums[lane]);
            }
        }
        rest + ops.sum(ops.add(ops.add(sums[0], sums[1]), ops.add(sums[2], sums[3])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_dot_product_covers_every_length() {
        for length in 0..200 {
            let values: Vec<f32> = (0..length).map(|n| n as f32).collect();
            assert_eq!(dot(&values, &vec![2.0; length]), 2.0 * values.iter().sum::<f32>());
        }
    }
}
