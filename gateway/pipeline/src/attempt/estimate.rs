//! Estimates what an agent did not report, from what was seen and from its recent calls.

use usher_ledger::Profile;
use usher_protocol::{Meter, Metered};

/// Few texts are denser than this, so output beyond it was not shown.
const DENSE_BYTES_PER_TOKEN: u64 = 3;

/// What is known of a call besides its meter.
#[derive(Debug, Clone, Copy)]
pub(super) struct Basis {
    pub(super) usual: Profile,
    /// The most that one choice can be.
    pub(super) cap: u64,
    pub(super) choices: u64,
    /// The output to assume of a choice that was never seen, at an agent with no recent calls.
    pub(super) guess: u64,
}

impl Basis {
    /// Adds to `seen`, the meter's own estimate, what the agent usually bills besides.
    pub(super) fn complete(self, mut seen: Metered, meter: &Meter) -> Metered {
        let usage = &mut seen.usage;
        if meter.reported_input().is_none() {
            let added = self.usual.added_input.unwrap_or(0);
            usage.fresh_input = usage.fresh_input.saturating_add(added);
        }
        if meter.reported_output().is_none() {
            let likely = self.likely_output(usage.output, meter.has_ended());
            usage.output = usage.output.max(likely.min(self.cap.saturating_mul(self.choices)));
        }
        seen
    }

    fn likely_output(self, seen: u64, has_ended: bool) -> u64 {
        let for_all = |each: u64| each.saturating_mul(self.choices);
        match self.usual.hidden_output {
            _ if seen == 0 && !has_ended => for_all(self.usual.output.unwrap_or(self.guess)),
            Some(hidden) => seen.saturating_add(for_all(hidden)),
            None if has_ended => seen,
            None => for_all(self.usual.output.unwrap_or(0)),
        }
    }
}

/// What a call whose answer ended says of the agent's others. `input_ceiling` is the most that
/// the request itself can have counted.
pub(super) fn profile(seen: Metered, meter: &Meter, input_ceiling: u64, choices: u64) -> Profile {
    let shown = meter.output_bytes().div_ceil(DENSE_BYTES_PER_TOKEN);
    Profile {
        output: Some(seen.usage.output / choices),
        hidden_output: meter.reported_output().map(|all| all.saturating_sub(shown) / choices),
        added_input: meter.reported_input().map(|all| all.saturating_sub(input_ceiling)),
    }
}
