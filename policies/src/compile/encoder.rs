//! Compiles the price of a remote encoder.

use serde::Deserialize;

use super::Compiler;
use crate::file::PriceSection;
use crate::{Policy, Price, Usd};

const PATH: [&str; 3] = ["routing", "remote", "price"];
const KEYS: [&str; 2] = ["input_per_million", "per_call"];

impl Compiler<'_> {
    pub(super) fn encoder_price(&mut self) -> Option<Price> {
        let written = self.file.routing.remote.as_ref()?.price.as_ref()?;
        let mut keys = written.as_object().into_iter().flat_map(|prices| prices.keys());
        if written.as_object().is_some_and(|prices| prices.is_empty())
            || keys.any(|key| !KEYS.contains(&key.as_str()))
        {
            self.mistake(&PATH, "give `input_per_million`, `per_call`, or `free`");
            return None;
        }
        let section = PriceSection::deserialize(written);
        let mut section = section.map_err(|cause| self.mistake(&PATH, cause)).ok()?;
        if let PriceSection::Listed(list) = &mut section {
            // An encoder writes nothing, so it is no mistake that its output has no price.
            list.output_per_million = list.input_per_million.map(|_| Usd::ZERO);
        }
        Some(self.price(&PATH, &section))
    }

    pub(super) fn warn_of_unpriced_encoder(&mut self, policy: &Policy) {
        let is_unpriced =
            policy.routing.remote.as_ref().is_some_and(|remote| remote.price.is_none());
        let per_user = policy.callers.values().filter_map(|caller| caller.per_user.as_ref());
        let mut limits = policy.accounts().map(|account| &account.limits).chain(per_user);
        if is_unpriced
            && limits.any(|limits| limits.budgets.iter().any(|budget| budget.usd.is_some()))
        {
            let cause = "the encoder has no price, so dollar budgets do not count what it costs; \
                         give it a `price`, or `price: free`";
            self.warn(&PATH[..2], cause);
        }
    }
}
