//! Reads the `usage` of a completion, under each vendor's names.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::json::{self, parsed};
use crate::usage::{MAX_CREDIBLE_TOKENS, Report};

const NANOS_PER_DOLLAR: f64 = 1e9;
/// xAI's unit of cost.
const TICKS_PER_DOLLAR: f64 = 1e10;
/// A cost above this is a fault in the agent, and is treated as missing.
const MAX_CREDIBLE_DOLLARS: f64 = 10_000.0;

type Field<'a> = Option<&'a RawValue>;

/// Each field is read alone, so that an odd shape in one does not hide the others.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct WireUsage<'a> {
    prompt_tokens: Field<'a>,
    completion_tokens: Field<'a>,
    total_tokens: Field<'a>,
    prompt_tokens_details: Field<'a>,
    completion_tokens_details: Field<'a>,
    /// Anthropic's names, which gateways in front of it pass on.
    input_tokens: Field<'a>,
    output_tokens: Field<'a>,
    /// OpenAI's Responses API.
    input_tokens_details: Field<'a>,
    output_tokens_details: Field<'a>,
    cache_read_input_tokens: Field<'a>,
    cache_creation_input_tokens: Field<'a>,
    /// DeepSeek.
    prompt_cache_hit_tokens: Field<'a>,
    /// Moonshot and Together.
    cached_tokens: Field<'a>,
    /// Mistral.
    num_cached_tokens: Field<'a>,
    cache_creation_tokens: Field<'a>,
    /// Dollars at OpenRouter, and an object at Perplexity.
    cost: Field<'a>,
    is_byok: Field<'a>,
    cost_details: Field<'a>,
    /// xAI.
    cost_in_usd_ticks: Field<'a>,
    /// Bedrock's names.
    #[serde(rename = "inputTokens")]
    bedrock_input: Field<'a>,
    #[serde(rename = "outputTokens")]
    bedrock_output: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct InputDetails<'a> {
    cached_tokens: Field<'a>,
    cache_write_tokens: Field<'a>,
    /// LiteLLM.
    cache_creation_tokens: Field<'a>,
    /// Alibaba's Model Studio.
    cache_creation_input_tokens: Field<'a>,
}

#[derive(Deserialize)]
struct OutputDetails {
    reasoning_tokens: u64,
}

#[derive(Deserialize)]
struct CostDetails {
    total_cost: Option<f64>,
    upstream_inference_cost: Option<f64>,
}

/// The largest credible count among a value's several names.
fn count<const N: usize>(names: [Field<'_>; N]) -> Option<u64> {
    let counts = names.into_iter().flatten().filter_map(json::whole_number);
    counts.filter(|count| *count <= MAX_CREDIBLE_TOKENS).max()
}

/// `None` unless `usage` counts the input, the output or their sum.
pub(super) fn read(usage: Field<'_>) -> Option<Report> {
    let usage: WireUsage<'_> = parsed(usage)?;
    let details = usage.prompt_tokens_details.or(usage.input_tokens_details);
    let details: InputDetails<'_> = parsed(details).unwrap_or_default();
    let cached_input = count([
        details.cached_tokens,
        usage.cache_read_input_tokens,
        usage.prompt_cache_hit_tokens,
        usage.cached_tokens,
        usage.num_cached_tokens,
    ]);
    let cache_write = count([
        details.cache_write_tokens,
        details.cache_creation_tokens,
        details.cache_creation_input_tokens,
        usage.cache_creation_input_tokens,
        usage.cache_creation_tokens,
    ]);
    let total = count([usage.total_tokens]);
    let stated_output = count([usage.completion_tokens, usage.output_tokens, usage.bedrock_output]);
    let input = usage.input(total, stated_output);
    // Some agents leave reasoning out of `completion_tokens`, though they bill it.
    let beyond_input = total.zip(input).and_then(|(total, input)| total.checked_sub(input));
    let output = stated_output.max(beyond_input);
    input.or(output).or(total).map(|_| Report {
        input,
        cached_input: cached_input.unwrap_or(0),
        cache_write: cache_write.unwrap_or(0),
        long_cache_write: 0,
        output,
        reasoning: parsed::<OutputDetails>(
            usage.completion_tokens_details.or(usage.output_tokens_details),
        )
        .map_or(0, |details| details.reasoning_tokens),
        undivided: total.filter(|_| input.is_none()),
        cost_nanos: usage.cost_nanos(),
    })
}

impl WireUsage<'_> {
    /// All the input. Anthropic leaves its cache out of that count, and so do some gateways for it.
    fn input(&self, total: Option<u64>, output: Option<u64>) -> Option<u64> {
        let cache = count([self.cache_read_input_tokens]).unwrap_or(0)
            + count([self.cache_creation_input_tokens]).unwrap_or(0);
        let Some(prompt) = count([self.prompt_tokens]) else {
            return Some(count([self.input_tokens, self.bedrock_input])? + cache);
        };
        let leaves_cache_out = cache > prompt || total == output.map(|out| prompt + cache + out);
        Some(if leaves_cache_out { prompt + cache } else { prompt })
    }

    fn cost_nanos(&self) -> Option<i64> {
        let in_ticks = || Some(parsed::<f64>(self.cost_in_usd_ticks)? / TICKS_PER_DOLLAR);
        let in_object = || parsed::<CostDetails>(self.cost)?.total_cost;
        let own = parsed::<f64>(self.cost).or_else(in_object).or_else(in_ticks)?;
        // With the customer's own provider key, OpenRouter's `cost` is only its fee.
        let providers = match parsed(self.is_byok) {
            Some(true) => parsed::<CostDetails>(self.cost_details)?.upstream_inference_cost?,
            _ => 0.0,
        };
        let dollars = own + providers;
        let is_credible = (0.0..=MAX_CREDIBLE_DOLLARS).contains(&dollars);
        is_credible.then(|| (dollars * NANOS_PER_DOLLAR).round() as i64)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::value::to_raw_value;
    use serde_json::{Value, json};

    use super::*;

    fn report(usage: Value) -> Option<Report> {
        read(Some(&to_raw_value(&usage).unwrap()))
    }

    #[test]
    fn hidden_reasoning_counts_as_output() {
        let usage = json!({"prompt_tokens": 10, "completion_tokens": 5.0, "total_tokens": 115});
        assert_eq!(report(usage).unwrap().output, Some(105));
    }

    #[test]
    fn nonsense_counts_as_unreported() {
        for usage in [json!(null), json!({}), json!("n/a")] {
            assert_eq!(report(usage), None);
        }
        for count in [json!(-5), json!(1e30)] {
            let usage = json!({"prompt_tokens": count, "completion_tokens": 1, "cost": count});
            let report = report(usage).unwrap();
            assert_eq!((report.input, report.cost_nanos), (None, None));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_cache_is_counted_once_in_or_beside_the_prompt(
            counts in prop::array::uniform4(0..100_000_u64),
            is_beside: bool,
        ) {
            let [fresh, cached, written, output] = counts;
            let input = fresh + cached + written;
            let read = report(json!({
                "prompt_tokens": if is_beside { fresh } else { input },
                "completion_tokens": output,
                "total_tokens": input + output,
                "cache_read_input_tokens": cached,
                "cache_creation_input_tokens": written,
            }));
            let Report { input: all, cached_input, cache_write, output: out, .. } = read.unwrap();
            prop_assert_eq!((all, cached_input, cache_write, out), (Some(input), cached, written, Some(output)));
        }

        #[test]
        fn a_cost_is_read_to_the_nano_dollar(nanos in 0..10_000_000_000_000_i64) {
            let usage = format!(r#"{{"prompt_tokens":1,"cost":{}.{:09}}}"#, nanos / 1_000_000_000, nanos % 1_000_000_000);
            let usage = RawValue::from_string(usage).unwrap();
            prop_assert_eq!(read(Some(&usage)).unwrap().cost_nanos, Some(nanos));
        }
    }
}
