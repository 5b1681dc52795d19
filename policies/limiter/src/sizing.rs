//! How much output a call holds, and whether Usher must add a cap to keep it within that.

use crate::{Ask, Output};

/// An agent's largest answer, in tokens, unless the policy says.
pub const LARGEST_ANSWER: u64 = 128_000;
/// A lower cap would truncate the answer to uselessness, so the call is refused instead.
pub const SHORTEST_USEFUL_CAP: u64 = 256;
/// Few answers are longer, so a call may hold this much however many others want the budget.
const LONG_ANSWER: u64 = 16_384;
/// Most answers are shorter.
const USUAL_ANSWER: u64 = 4096;
/// No call can use more, and without a bound, absurd caps could saturate the sums of holds.
const MAX_HELD_TOKENS: u64 = 1 << 40;

/// The output, over all choices, that one account's budgets can pay for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Room {
    /// Counting all that is unspent. Most of a hold is released unspent, so holds do not lower a cap.
    pub(crate) unspent: u64,
    /// Counting only what is neither spent nor held.
    pub(crate) unheld: u64,
    /// Whether other calls hold the budgets, or wait for them.
    pub(crate) is_contended: bool,
    /// Whether several callers draw on them.
    pub(crate) is_shared: bool,
}

impl Room {
    /// The part of `output` that one call may take.
    fn share_of(self, output: u64, ask: &Ask<'_>) -> u64 {
        // The calls that its agent makes are paid from the same budgets.
        let delegates = ask.origin.delegating_request.is_some();
        let part = if self.is_contended || delegates { output / 5 } else { output / 4 * 3 };
        part.max(output.min(if delegates { USUAL_ANSWER } else { LONG_ANSWER }))
    }

    /// The share that a call can take without delaying any other.
    fn spare(self, ask: &Ask<'_>) -> u64 {
        if self.unheld < self.unspent / 2 { 0 } else { self.share_of(self.unheld, ask) }
    }
}

/// The output that a call holds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Size {
    pub(crate) per_choice: u64,
    /// Whether the request must be given `per_choice` as its cap.
    pub(crate) needs_cap: bool,
}

impl Size {
    /// `None` if there are no `rooms`, since no budget applies.
    pub(crate) fn of(ask: &Ask<'_>, rooms: impl Iterator<Item = Room>) -> Option<Self> {
        let options = rooms.map(|room| match ask.output {
            Output::Capped(cap) => Self { per_choice: cap, needs_cap: false },
            Output::Assumed(most) => {
                let affordable = room.unspent / ask.choices.max(1);
                Self { per_choice: affordable.max(1).min(most), needs_cap: false }
            }
            Output::Limited(most) if room.spare(ask) / ask.choices.max(1) >= most => {
                Self { per_choice: most, needs_cap: false }
            }
            Output::Uncapped | Output::Limited(_) => Self::uncapped(ask, room),
        });
        options.min_by_key(|size| size.per_choice)
    }

    fn uncapped(ask: &Ask<'_>, room: Room) -> Self {
        let choices = ask.choices.max(1);
        let stated = ask.max_output.unwrap_or(LARGEST_ANSWER);
        let share = room.share_of(room.unspent, ask);
        // A low `max_output_tokens` may be the operator's wish rather than the agent's limit, so
        // only a cap enforces it. Such a call takes that cap rather than wait for a larger hold.
        let available = if stated < LARGEST_ANSWER { room.spare(ask) } else { share };
        let largest = stated.max(LARGEST_ANSWER);
        if available / choices >= largest {
            return Self { per_choice: largest, needs_cap: false };
        }
        // A caller may hold only part of a shared budget, and its next call should still fit in that.
        let share =
            if room.is_shared { share.min(LONG_ANSWER.max(room.unspent / 2)) } else { share };
        let cap = (share / choices).max(SHORTEST_USEFUL_CAP).min(stated);
        Self { per_choice: cap, needs_cap: true }
    }

    /// The output tokens held for all choices together.
    pub(crate) fn total(self, ask: &Ask<'_>) -> u64 {
        self.per_choice.saturating_mul(ask.choices).min(MAX_HELD_TOKENS)
    }

    /// Whether it is more than one answer needs.
    pub(crate) fn is_outsized(self, ask: &Ask<'_>) -> bool {
        let one_answer = ask.max_output.unwrap_or(0).max(LARGEST_ANSWER);
        self.total(ask) > if ask.choices > 1 { LONG_ANSWER } else { one_answer }
    }

    /// Lowers a higher cap to [`LONG_ANSWER`], which still truncates almost no answer.
    pub(crate) fn trimmed(self) -> Option<Self> {
        (self.needs_cap && self.per_choice > LONG_ANSWER)
            .then_some(Self { per_choice: LONG_ANSWER, ..self })
    }

    /// Whether to take this size now, rather than wait for the `wanted` one.
    pub(crate) fn is_enough_instead_of(self, wanted: Self) -> bool {
        self.per_choice >= USUAL_ANSWER.min(wanted.per_choice / 4)
    }
}
