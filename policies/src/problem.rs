//! What is wrong with a policy, and where.

use std::fmt;
use std::path::PathBuf;

/// One thing to fix. It never quotes a secret.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Problem {
    /// The line, from 1, or 0 when the problem is with the file as a whole.
    pub line: u64,
    /// The column, from 1.
    pub column: u64,
    /// The keys that lead to the place, joined by dots.
    pub path: String,
    /// The cause.
    pub message: String,
}

impl Problem {
    /// A problem with the file as a whole.
    pub fn with_file(message: impl fmt::Display) -> Self {
        Self { line: 0, column: 0, path: String::new(), message: message.to_string() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.line > 0 {
            write!(f, "line {}, column {}: ", self.line, self.column)?;
        }
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&self.message)
    }
}

/// Why a policy was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct PolicyError {
    /// The policy file.
    pub file: PathBuf,
    /// At least one problem, in file order.
    pub problems: Vec<Problem>,
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines =
            self.problems.iter().map(|problem| format!("{}: {problem}", self.file.display()));
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}
