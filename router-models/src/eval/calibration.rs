//! Whether scores mean what they say: of the cases that score 0.9, nine in ten should be right.

use serde::Serialize;

const BINS: usize = 10;

/// Best candidates' scores beside how often they were right.
#[derive(Debug, Serialize)]
pub struct Calibration {
    /// The expected calibration error: the mean gap between the two, in percentage points.
    pub error: f64,
    /// For each tenth of the scores' range that has cases.
    pub bins: Vec<Bin>,
}

/// The cases whose best candidates scored about the same.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Bin {
    /// How many there are.
    pub cases: usize,
    /// Their mean score.
    pub score: f64,
    /// The percentage whose best candidate was right.
    pub right: f64,
}

impl Calibration {
    /// Takes each score, and whether its candidate was right. `None` if there are none.
    pub(super) fn of(scores: &[(f32, bool)]) -> Option<Self> {
        let mut sums = [Bin::default(); BINS];
        for &(score, is_right) in scores {
            let sum = &mut sums[((score * BINS as f32) as usize).min(BINS - 1)];
            sum.cases += 1;
            sum.score += f64::from(score);
            sum.right += f64::from(u8::from(is_right));
        }
        let gaps: f64 = sums.iter().map(|sum| (sum.score - sum.right).abs()).sum();
        let rounded = |figure: f64| (figure * 100.0).round() / 100.0;
        let mean = |sum: Bin| Bin {
            score: rounded(sum.score / sum.cases as f64),
            right: rounded(100.0 * sum.right / sum.cases as f64),
            ..sum
        };
        let bins = sums.into_iter().filter(|sum| sum.cases > 0).map(mean).collect();
        (!scores.is_empty())
            .then(|| Self { error: rounded(100.0 * gaps / scores.len() as f64), bins })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_is_the_gap_between_scores_and_outcomes() {
        let mut scores = vec![(0.75, true), (0.75, true), (0.75, true), (0.75, false)];
        assert_eq!(Calibration::of(&scores).unwrap().error, 0.0);
        scores.extend([(1.0, false); 4]);
        assert_eq!(Calibration::of(&scores).unwrap().error, 50.0);
    }
}
