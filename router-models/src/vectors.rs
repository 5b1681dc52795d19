//! Unit vectors, stored row after row.

use std::ops::Range;

use rten_simd::ops::NumOps;
use rten_simd::{Isa, SimdOp};
use rten_vecmath::MinMax;

/// Vectors of one length, as small integers with a scale for each row. A scan is bound by memory.
/// In `i16` a product moves by about a hundred-thousandth, and in `i8` by half a thousandth.
#[derive(Default)]
pub(crate) struct Vectors<T> {
    dimensions: usize,
    values: Vec<T>,
    scales: Vec<f32>,
}

pub(crate) trait Element: Copy + Into<f32> {
    const MAX: Self;

    fn truncate(value: f32) -> Self;
}

impl Element for i8 {
    const MAX: Self = Self::MAX;

    fn truncate(value: f32) -> Self {
        value as Self
    }
}

impl Element for i16 {
    const MAX: Self = Self::MAX;

    fn truncate(value: f32) -> Self {
        value as Self
    }
}

impl<T: Element> Vectors<T> {
    pub(crate) fn with_capacity(rows: usize, dimensions: usize) -> Self {
        let values = Vec::with_capacity(rows * dimensions);
        Self { dimensions, values, scales: Vec::with_capacity(rows) }
    }

    pub(crate) fn push(&mut self, row: &[f32]) {
        self.dimensions = row.len();
        self.values.extend(quantise::<T>(row));
        self.scales.push(step_of::<T>(row));
    }

    pub(crate) fn len(&self) -> usize {
        self.scales.len()
    }

    pub(crate) fn dimensions(&self) -> usize {
        self.dimensions
    }

    fn values(&self, row: usize) -> &[T] {
        &self.values[row * self.dimensions..][..self.dimensions]
    }

    pub(crate) fn row(&self, row: usize) -> Vec<f32> {
        self.sum(row..row + 1)
    }

    pub(crate) fn dot(&self, vector: &[f32], row: usize) -> f32 {
        let values = self.values(row);
        let sum = vectorised(
            #[inline(always)]
            || mixed_dot(vector, values),
        );
        sum * self.scales[row]
    }

    pub(crate) fn sum(&self, rows: Range<usize>) -> Vec<f32> {
        let mut sum = vec![0.0; self.dimensions];
        vectorised(
            #[inline(always)]
            || {
                for row in rows {
                    let scale = self.scales[row];
                    for (sum, value) in sum.iter_mut().zip(self.values(row)) {
                        *sum += (*value).into() * scale;
                    }
                }
            },
        );
        sum
    }

    /// The unit vector in the middle of `rows`.
    pub(crate) fn centre(&self, rows: Range<usize>) -> Vec<f32> {
        let mut centre = self.sum(rows);
        normalize(&mut centre);
        centre
    }
}

/// A compiler may not reorder a sum of floats, so the lanes are spelt out for it.
#[inline(always)]
fn mixed_dot<T: Element>(a: &[f32], b: &[T]) -> f32 {
    const LANES: usize = 64;
    let (a, a_rest) = a.as_chunks::<LANES>();
    let (b, b_rest) = b.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            sums[lane] += a[lane] * b[lane].into();
        }
    }
    for width in [32, 16, 8, 4] {
        for lane in 0..width {
            sums[lane] += sums[lane + width];
        }
    }
    let rest: f32 = a_rest.iter().zip(b_rest).map(|(a, b)| a * (*b).into()).sum();
    rest + sums[..4].iter().sum::<f32>()
}

/// Scales `vector` to length 1, so that a dot product is a cosine.
pub(crate) fn normalize(vector: &mut [f32]) {
    let length = dot(vector, vector).sqrt().max(f32::MIN_POSITIVE);
    vector.iter_mut().for_each(|value| *value /= length);
}

pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    Dot(a, b).dispatch()
}

/// Runs `work` compiled for the widest vector instructions that this CPU has. Only what is inlined
/// into it gains, so it should be `#[inline(always)]`, and its loops plain.
pub(crate) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    struct Work<F>(F);

    impl<T, F: FnOnce() -> T> SimdOp for Work<F> {
        type Output = T;

        #[inline(always)]
        fn eval<I: Isa>(self, _: I) -> T {
            self.0()
        }
    }
    Work(work).dispatch()
}

/// `vector` as integers, scaled so that its largest value is the largest that fits.
pub(crate) fn quantise<T: Element>(vector: &[f32]) -> impl Iterator<Item = T> {
    let scale = step_of::<T>(vector).recip();
    // Adding a half and truncating rounds, without a call into the C library for each value.
    vector.iter().map(move |value| T::truncate(value * scale + 0.5_f32.copysign(*value)))
}

/// What 1 stands for once `vector` is quantised.
fn step_of<T: Element>(vector: &[f32]) -> f32 {
    let (low, high) = MinMax::new(vector).dispatch();
    high.max(-low).max(f32::EPSILON) / T::MAX.into()
}

pub(crate) fn byte_dot(a: &[i8], b: &[i8]) -> f32 {
    vectorised(
        #[inline(always)]
        || sum_of_products(a, b),
    )
}

/// One bit for each value, set if that is negative.
pub(crate) fn signs(vector: &[i8]) -> impl Iterator<Item = u64> {
    let word = |values: &[i8]| values.iter().fold(0, |bits, v| bits << 1 | u64::from(*v < 0));
    vector.chunks(64).map(word)
}

/// In how many bits `signs` differs from each of the `rows`, which lie side by side.
pub(crate) fn hamming_distances(signs: &[u64], rows: &[u64]) -> Vec<u32> {
    let width = signs.len().max(1);
    let mut distances = vec![0; rows.len() / width];
    vectorised(
        #[inline(always)]
        || {
            for (distance, row) in distances.iter_mut().zip(rows.chunks_exact(width)) {
                for (a, b) in signs.iter().zip(row) {
                    *distance += (a ^ b).count_ones();
                }
            }
        },
    );
    distances
}

#[inline(always)]
fn sum_of_products(a: &[i8], b: &[i8]) -> f32 {
    let mut sum = 0_i32;
    for (a, b) in a.iter().zip(b) {
        sum = sum.wrapping_add(i32::from(*a) * i32::from(*b));
    }
    sum as f32
}

struct Dot<'a>(&'a [f32], &'a [f32]);

impl SimdOp for Dot<'_> {
    type Output = f32;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> f32 {
        use rten_simd::ops::BitOps;

        let ops = isa.f32();
        // Four running sums keep the multiplier busy while each waits for its last result.
        let a = self.0.chunks_exact(4 * ops.len());
        let b = self.1.chunks_exact(4 * ops.len());
        let rest: f32 = a.remainder().iter().zip(b.remainder()).map(|(a, b)| a * b).sum();
        let mut sums = [ops.zero(); 4];
        for (a, b) in a.zip(b) {
            let a = ops.load_many::<4>(a);
            let b = ops.load_many::<4>(b);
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
    fn a_stored_vector_keeps_its_products() {
        fn error<T: Element + Default>(a: &[f32], b: &[f32]) -> f32 {
            let mut stored = Vectors::<T>::default();
            stored.push(b);
            assert!((stored.dot(a, 0) - dot(a, &stored.row(0))).abs() < 1e-5);
            (stored.dot(a, 0) - dot(a, b)).abs()
        }
        let mut random = fastrand::Rng::with_seed(1);
        for length in [100, 384, 768] {
            let [mut a, mut b] =
                [(); 2].map(|()| Vec::from_iter((0..length).map(|_| random.f32() - 0.3)));
            normalize(&mut a);
            normalize(&mut b);
            for other in [&a, &b] {
                assert!(error::<i16>(&a, other) < 1e-5 && error::<i8>(&a, other) < 2e-3);
            }
        }
    }

    #[test]
    fn the_dot_product_covers_every_length() {
        for length in 0..200 {
            let values: Vec<f32> = (0..length).map(|n| n as f32).collect();
            assert_eq!(dot(&values, &vec![2.0; length]), 2.0 * values.iter().sum::<f32>());
        }
    }
}
