//! Models' prices and limits, from a list in the format of LiteLLM's.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;
use usher_protocol::Usage;
use usher_protocol::value::Edit;

use crate::backend::AgentUrl;
use crate::{Price, Usd};

/// A price above this many dollars a token is a mistake of units.
const HIGHEST_PER_TOKEN: f64 = 0.1;
const NANOS_PER_DOLLAR: f64 = 1e9;
const MILLION: f64 = 1e6;
/// In the names of OpenAI's chat models that search the web in every call.
const ALWAYS_SEARCHES: &str = "-search-";
const INPUT: &str = "input_cost_per_token";

/// Where a policy's catalogue comes from.
#[derive(Debug, Clone)]
pub enum CatalogueSource {
    /// A file, which was read with the policy.
    File(Arc<Catalogue>),
    /// A URL, which the gateway keeps fetching.
    Url(AgentUrl),
}

/// What is known of each model, by name.
#[derive(Debug, Default)]
pub struct Catalogue(HashMap<String, Arc<Listing>>);

/// One model's entry.
#[derive(Debug, PartialEq)]
pub struct Listing {
    /// Each price with the number of input tokens above which it applies, lowest first. The first is
    /// also the price of anything below.
    tiers: Vec<(u64, Price)>,
    /// The price of a million tokens of reasoning, where that is not the output's.
    reasoning_per_million: Option<Usd>,
    /// The most input that it takes.
    pub max_input: Option<u64>,
    /// Its largest answer.
    pub max_output: Option<u64>,
    /// The fee for one web search.
    pub web_search: Option<Usd>,
}

impl Catalogue {
    /// Leaves out each entry that has no price by the token. An error is the cause.
    pub fn read(json: &str) -> Result<Self, String> {
        let entries: HashMap<String, &RawValue> =
            serde_json::from_str(json.trim_start_matches('\u{feff}')).map_err(|error| {
                format!("this is not a JSON object of models (line {})", error.line())
            })?;
        let mut listings = HashMap::new();
        let mut aliases = Vec::new();
        for (name, entry) in entries.into_iter().filter(|(name, _)| name != "sample_spec") {
            let entry: Value = serde_json::from_str(entry.get()).unwrap_or_default();
            match (Listing::read(&entry), entry.text("alias_of")) {
                (Some(listing), _) => {
                    let listing =
                        if name.contains(ALWAYS_SEARCHES) { listing.searching() } else { listing };
                    listings.insert(name, Arc::new(listing));
                }
                (None, Some(target)) => aliases.push((name, target.to_owned())),
                (None, None) => {}
            }
        }
        for (name, target) in aliases {
            let listing = listings.get(&target).cloned();
            listings.extend(listing.map(|listing| (name, listing)));
        }
        if listings.is_empty() {
            return Err(format!("no model in it has an `{INPUT}`"));
        }
        Ok(Self(listings))
    }

    /// The entry of the model with exactly this name.
    pub fn get(&self, model: &str) -> Option<&Arc<Listing>> {
        self.0.get(model)
    }

    /// The models that it prices.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

impl Listing {
    fn read(entry: &Value) -> Option<Self> {
        let limit =
            |key: &str| entry[key].as_f64().map(|count| count as u64).filter(|count| *count > 0);
        let searches = entry["search_context_cost_per_query"].as_object().into_iter().flatten();
        let dearest_search = searches.filter_map(|(_, fee)| fee.as_f64()).reduce(f64::max);
        Some(Self {
            tiers: ranged_tiers(entry).or_else(|| named_tiers(entry))?,
            reasoning_per_million: entry["output_cost_per_reasoning_token"]
                .as_f64()
                .and_then(per_million),
            max_input: limit("max_input_tokens"),
            // The older `max_tokens` may mean either limit.
            max_output: limit("max_output_tokens"),
            web_search: dearest_search.filter(|fee| *fee >= 0.0).map(usd),
        })
    }

    fn searching(mut self) -> Self {
        for (_, price) in &mut self.tiers {
            price.per_call = price.per_call + self.web_search.unwrap_or_default();
        }
        self
    }

    /// The price of every token of a call with this much input.
    pub fn price_at(&self, input: u64) -> Price {
        let reached = self.tiers.iter().rfind(|(above, _)| input > *above);
        reached.or(self.tiers.first()).map(|(_, price)| *price).unwrap_or_default()
    }

    /// The highest of each price that a call with at most this much input can meet.
    pub fn dearest_up_to(&self, input: u64) -> Price {
        let reached = self.tiers.iter().filter(|(above, _)| input > *above);
        let output_per_million = self.reasoning_per_million.unwrap_or_default();
        let least = self.price_at(0).max_of_each(Price { output_per_million, ..Price::default() });
        reached.fold(least, |dearest, (_, price)| dearest.max_of_each(*price))
    }

    /// What `reasoning` tokens of a call with this much input cost beyond the price of its output.
    pub fn reasoning_fee(&self, input: u64, reasoning: u64) -> Usd {
        let output = self.price_at(input).output_per_million;
        let output_per_million =
            self.reasoning_per_million.unwrap_or_default().max(output) - output;
        Price { output_per_million, ..Price::default() }.cost(&Usage::new(0, reasoning))
    }
}

/// `None` unless that is a credible price for one token.
fn per_million(each: f64) -> Option<Usd> {
    (0.0..=HIGHEST_PER_TOKEN).contains(&each).then(|| usd(each * MILLION))
}

fn usd(dollars: f64) -> Usd {
    Usd::from_nanos((dollars * NANOS_PER_DOLLAR).round() as i64)
}

/// `cost` gives the first of a key's forms that an entry has. `None` without a credible price.
fn read_price<'a>(cost: impl Fn(&str) -> Option<&'a Value>) -> Option<Price> {
    let read = |key: &str, otherwise: Option<Usd>| match cost(key) {
        None => otherwise,
        Some(given) => per_million(given.as_f64().or_else(|| given.as_str()?.parse().ok())?),
    };
    let input = read(INPUT, None)?;
    let hit = read("input_cost_per_token_cache_hit", Some(input));
    Some(Price {
        input_per_million: input,
        cached_input_per_million: read("cache_read_input_token_cost", hit)?,
        cache_write_per_million: read("cache_creation_input_token_cost", Some(input))?,
        long_cache_write_per_million: read(
            "cache_creation_input_token_cost_above_1hr",
            Some(input + input),
        )?,
        output_per_million: read("output_cost_per_token", Some(Usd::ZERO))?,
        per_call: cost("input_cost_per_request")
            .and_then(Value::as_f64)
            .map_or(Usd::ZERO, |fee| usd(fee.max(0.0))),
    })
}

fn field<'a>(entry: &'a Value, key: &str) -> Option<&'a Value> {
    entry.get(key).filter(|value| !value.is_null())
}

/// From keys such as `output_cost_per_token_above_200k_tokens`.
fn named_tiers(entry: &Value) -> Option<Vec<(u64, Price)>> {
    let threshold =
        |key: &String| key.strip_suffix("k_tokens")?.rsplit_once("_above_")?.1.parse().ok();
    let thousands: BTreeSet<u32> =
        entry.as_object()?.keys().filter_map(threshold).chain([0]).collect();
    let tier = |own: &u32| {
        let cost = |key: &str| {
            let mut reached = thousands.range(..=own).rev();
            let tiered =
                reached.find_map(|above| field(entry, &format!("{key}_above_{above}k_tokens")));
            tiered.or_else(|| field(entry, key))
        };
        Some((u64::from(*own) * 1000, read_price(cost)?))
    };
    thousands.iter().map(tier).collect()
}

/// From `tiered_pricing`, each of whose items has a `range` of input.
fn ranged_tiers(entry: &Value) -> Option<Vec<(u64, Price)>> {
    let tier = |item: &Value| {
        let price = read_price(|key| field(item, key).or_else(|| field(entry, key)))?;
        Some((item["range"][0].as_f64()? as u64, price))
    };
    let mut tiers = entry.each("tiered_pricing").iter().map(tier).collect::<Option<Vec<_>>>()?;
    tiers.sort_by_key(|(above, _)| *above);
    Some(tiers).filter(|tiers| !tiers.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn catalogue() -> Catalogue {
        let range =
            |from, cost| json!({"range": [from, 1e6], INPUT: cost, "output_cost_per_token": 1e-6});
        let entries = json!({
            "long": {
                INPUT: 1.25e-6, "output_cost_per_token": 1e-5, "cache_read_input_token_cost": 1.25e-7,
                "input_cost_per_token_above_200k_tokens": 2.5e-6,
                "output_cost_per_token_above_200k_tokens": 1.5e-5,
                "output_cost_per_token_above_200k_tokens_priority": 1,
                "max_output_tokens": 65536.0,
            },
            "ranged": {"tiered_pricing": [range(32_000, 1e-7), range(0, 2e-7)]},
            "latest": {"alias_of": "long"},
            "per-million": {INPUT: 2.5},
            "negative": {INPUT: 1e-6, "output_cost_per_token": -1},
            "pictures": {"output_cost_per_image": 0.04},
            "odd": [],
        });
        Catalogue::read(&format!("\u{feff}{entries}")).unwrap()
    }

    #[test]
    fn a_tier_starts_above_its_threshold_and_keeps_the_prices_that_it_does_not_name() {
        let catalogue = catalogue();
        let price_at = |name, input| catalogue.get(name).unwrap().price_at(input).to_string();
        assert_eq!(
            price_at("long", 200_000),
            "input=1.25 cached=0.125 write=1.25 output=10 call=0"
        );
        assert_eq!(
            price_at("latest", 200_001),
            "input=2.5 cached=0.125 write=2.5 output=15 call=0"
        );
        assert_eq!(price_at("ranged", 40_000), "input=0.1 cached=0.1 write=0.1 output=1 call=0");
    }

    #[test]
    fn an_entry_with_no_credible_price_is_left_out_alone() {
        assert_eq!(BTreeSet::from_iter(catalogue().names()), ["latest", "long", "ranged"].into());
        assert!(Catalogue::read("{}").is_err() && Catalogue::read("<html>").is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_smaller_input_costs_more_than_was_held(input in 0..400_000_u64, more in 0..100_000_u64, output: u16) {
            for listing in catalogue().0.values() {
                let cost = listing.price_at(input).cost(&Usage::new(input, output.into()));
                prop_assert!(cost <= listing.dearest_up_to(input + more).worst_cost(input + more, output.into()));
            }
        }
    }
}
