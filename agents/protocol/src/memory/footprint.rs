//! Estimates what JSON takes once it is decoded. `bench/neighbours` measures how well.

use crate::value::{MAX_ANSWER_VALUES, MAX_REQUEST_VALUES, count_values};

/// What one value of a tree takes, in the worst shape: objects of one field.
const VALUE_BYTES: u64 = 200;
/// The most copies of a message's texts, and of its tree, that exist at once on any path.
const REQUEST_COPIES: Copies = Copies { texts: 10, trees: 9 };
const ANSWER_COPIES: Copies = Copies { texts: 8, trees: 3 };

struct Copies {
    texts: u64,
    trees: u64,
}

impl Copies {
    fn of(self, json: &[u8], max_values: usize) -> u64 {
        let values = count_values(json).min(max_values) as u64;
        self.texts * json.len() as u64 + self.trees * VALUE_BYTES * values
    }
}

/// What one tree of `json` takes.
pub fn tree_footprint(json: &[u8]) -> u64 {
    Copies { texts: 1, trees: 1 }.of(json, usize::MAX)
}

/// What a request takes while it is translated or stored. One with too many values is never a tree.
pub fn request_footprint(json: &[u8]) -> u64 {
    REQUEST_COPIES.of(json, MAX_REQUEST_VALUES)
}

/// The same for an answer.
pub fn answer_footprint(json: &[u8]) -> u64 {
    ANSWER_COPIES.of(json, 10 * MAX_ANSWER_VALUES)
}
