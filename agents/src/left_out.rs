//! Tells of the items that an agent offers and Usher had to mend or leave out.

use parking_lot::Mutex;

const MAX_WARNINGS: usize = 20;

/// Remembers the last warnings, since an agent's lists are read again and again.
#[derive(Default)]
pub(crate) struct LeftOut(Mutex<Vec<String>>);

impl LeftOut {
    pub(crate) fn warn(&self, problems: &[String]) {
        let problems = &problems[..problems.len().min(MAX_WARNINGS)];
        let known = std::mem::replace(&mut *self.0.lock(), problems.to_vec());
        for problem in problems.iter().filter(|problem| !known.contains(problem)) {
            tracing::warn!(problem, "an agent offers an item that is not valid");
        }
    }
}
