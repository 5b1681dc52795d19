// A month of generated traffic for an imaginary shop, and the policy that goes with it.

import { KEYS, PREAMBLE, RECORDING } from "./policy.js";
import { DAY_MS, pastCall, repeatableRandom, tokens } from "./traffic.js";

export const EXAMPLE_POLICY = `${PREAMBLE}${RECORDING}
budget: {usd: 900, per: month}
teams:
  shop: {budget: {usd: 400, per: month}}
  back-office: {budget: {usd: 200, per: month}}
callers:
  web: {key: ${KEYS.web}, team: shop}
  mobile: {team: shop}
  nightly: {key: ${KEYS.nightly}, team: back-office}
agents:
  analyst:
    openai: {url: AGENT}
    price: {input_per_million: 5, output_per_million: 25}
    skills:
      sales: {triggers: [Which products sold best last month?]}
  billing:
    openai: {url: AGENT}
    price: {input_per_million: 3, output_per_million: 15}
    skills:
      refund: {triggers: [I want my money back, I was charged twice]}
      invoice: {triggers: [Send me the invoice for my last order]}
  catalog:
    openai: {url: AGENT}
    price: {input_per_million: 2, output_per_million: 8}
    skills:
      search: {triggers: [Do you have this in blue?]}
  shipping:
    openai: {url: AGENT}
    price: {input_per_million: 1, output_per_million: 5}
    skills:
      track: {triggers: [Where is my parcel?]}
`;

/** Prices are nanodollars a token, in and out. */
const WORK = [
  { agent: "analyst", skill: "sales", daily: 28, input: 42_000, price: [5000, 25_000], ms: 4200 },
  { agent: "billing", skill: "refund", daily: 95, input: 9000, price: [3000, 15_000], ms: 1300 },
  { agent: "billing", skill: "invoice", daily: 45, input: 6000, price: [3000, 15_000], ms: 900 },
  { agent: "catalog", skill: "search", daily: 110, input: 11_000, price: [2000, 8000], ms: 750 },
  { agent: "shipping", skill: "track", daily: 190, input: 6000, price: [1000, 5000], ms: 480 },
];
const STAGES = ["similarity", "similarity", "classifier", "classifier", "rule", "conversation"];
const DAYS = 30;

export function exampleTraffic() {
  const random = repeatableRandom();
  const pick = (choices) => choices[Math.floor(random() * choices.length)];

  function call(atMs, { agent, skill, input, price, ms }) {
    const size = input * (0.4 + 1.2 * random());
    const usage = tokens(Math.round(size), Math.round(size * 0.12 * random()));
    const caller = agent === "analyst" ? "nightly" : pick(["web", "web", "mobile"]);
    return pastCall(atMs, {
      agent,
      skill,
      caller,
      usage,
      team: caller === "nightly" ? "back-office" : "shop",
      stage: pick(STAGES),
      outcome: random() < 0.006 ? "failed" : "ok",
      estimated: agent === "catalog" && random() < 0.01,
      cost_nanos: usage.fresh_input * price[0] + usage.output * price[1],
      latency_us: Math.round(ms * 1000 * Math.exp(1.5 * (random() + random() - 1))),
    });
  }

  const now = Date.now();
  const calls = [];
  for (let day = 0; day < DAYS; day += 1) {
    const start = now - (now % DAY_MS) - (DAYS - 1 - day) * DAY_MS;
    const isWeekend = [0, 6].includes(new Date(start).getUTCDay());
    const activity = (0.75 + day / 60) * (isWeekend ? 0.6 : 1);
    for (const work of WORK) {
      const length = Math.round(work.daily * activity * (0.8 + 0.4 * random()));
      calls.push(
        ...Array.from({ length }, () => call(start + Math.floor(random() * DAY_MS), work)),
      );
    }
  }
  return calls.filter(({ at_ms }) => at_ms < now).sort((one, other) => one.at_ms - other.at_ms);
}
