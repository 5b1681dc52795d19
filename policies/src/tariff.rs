//! What one call is charged by: the policy's prices, or else the catalogue's.

use std::sync::Arc;

use indexmap::IndexMap;
use usher_protocol::Meter;

use crate::{Agent, Catalogue, Listing, Price, Usd};

/// The one hosted tool whose fee a catalogue gives.
const WEB_SEARCH: &str = "web_search";

/// The prices of one skill or model of an agent.
#[derive(Debug, Clone)]
pub struct Tariff<'a> {
    stated: Option<Price>,
    listing: Option<Arc<Listing>>,
    tool_prices: &'a IndexMap<String, Usd>,
    has_call_fee: bool,
}

impl Agent {
    /// The prices of a call to `skill` or `model`.
    pub fn tariff(
        &self,
        catalogue: Option<&Catalogue>,
        skill: Option<&str>,
        model: Option<&str>,
    ) -> Tariff<'_> {
        let listed = |catalogue: &Catalogue| catalogue.get(self.catalogue_name(model)?).cloned();
        Tariff {
            stated: self.stated_price(skill, model),
            listing: catalogue.and_then(listed),
            tool_prices: &self.tool_prices,
            has_call_fee: true,
        }
    }
}

impl Tariff<'_> {
    /// For an MCP server's prompts and resources, which are not its tools.
    pub fn without_call_fee(self) -> Self {
        Self { has_call_fee: false, ..self }
    }

    /// The catalogue's entry. Its limits apply even where the policy has a price of its own.
    pub fn listing(&self) -> Option<&Listing> {
        self.listing.as_deref()
    }

    /// The price of a call with this much input, if it is known.
    pub fn price_at(&self, input: u64) -> Option<Price> {
        self.price(|listing| listing.price_at(input))
    }

    /// The highest of each price that a call with at most this much input can meet.
    pub fn dearest_up_to(&self, input: u64) -> Option<Price> {
        self.price(|listing| listing.dearest_up_to(input))
    }

    fn price(&self, listed: impl FnOnce(&Listing) -> Price) -> Option<Price> {
        let price = self.stated.or_else(|| self.listing().map(listed))?;
        Some(if self.has_call_fee { price } else { Price { per_call: Usd::ZERO, ..price } })
    }

    /// The fee for one call of a tool that the agent runs itself, if it is known.
    pub fn fee_of(&self, tool: &str) -> Option<Usd> {
        let listed = || self.listing().filter(|_| tool == WEB_SEARCH)?.web_search;
        self.tool_prices.get(tool).copied().or_else(listed)
    }

    /// What a call with this much input costs beyond its price: the known fees of the tools that its
    /// agent ran, and any higher price of its reasoning.
    pub fn fees(&self, input: u64, meter: &Meter) -> Usd {
        let listing = self.listing().filter(|_| self.stated.is_none());
        let reasoning = listing.map(|own| own.reasoning_fee(input, meter.reported_reasoning()));
        let calls = meter.hosted_calls().iter();
        let fees = calls.filter_map(|(tool, count)| Some(self.fee_of(tool)?.times(*count)));
        fees.fold(reasoning.unwrap_or_default(), |sum, fee| sum + fee)
    }
}
