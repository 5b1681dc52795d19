// An agent's price in words.

import { exactUsd } from "./format.js";

/**
 * Rates that are zero, or that only repeat the input's, are left out.
 * @param {string} price As the ledger writes it: `input=2.5 cached=2.5 write=2.5 output=10 call=0`.
 */
export function priceInWords(price) {
  const rates = price.match(
    /^input=(\S+) cached=(\S+) write=(\S+) output=(\S+) call=(\S+)(?: write_1h=(\S+))?$/,
  );
  if (!rates) return price;
  const [, input, cached, write, output, call, longWrite] = rates;
  const perToken = [
    input !== "0" && `${exactUsd(input)} in`,
    cached !== input && `${exactUsd(cached)} cached`,
    write !== input && `${exactUsd(write)} cache write`,
    longWrite && `${exactUsd(longWrite)} cache write for an hour`,
    output !== "0" && `${exactUsd(output)} out`,
  ].filter(Boolean);
  const parts = [
    perToken.length > 0 && `${perToken.join(", ")} per million tokens`,
    call !== "0" && `${exactUsd(call)} a call`,
  ];
  return parts.filter(Boolean).join(", plus ") || "Free";
}
