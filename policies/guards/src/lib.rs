//! Finds sensitive text, and text that poses as instructions, and redacts it. Nothing here does I/O.
//!
//! A [`Scanner`] finds values in one text. A [`Screen`] applies all the guards of one request or answer,
//! to anything that has [`Texts`]. The [`stream`] filters do the same for an answer that comes in pieces.
//! [`contracts`] finds what an agent has changed about its tools or its card.

pub mod contracts;
pub mod stream;

mod detectors;
mod escapes;
mod instructions;
mod request;
mod scanner;
mod schemas;
mod screen;
mod tail;
#[cfg(test)]
mod tests;
mod texts;

pub use detectors::Detector;
pub use request::RequestTexts;
pub use scanner::{BadPattern, Scanner};
pub use screen::{Action, Check, Direction, Hit, Screen};
pub use texts::{Origin, Texts, Visitor};
