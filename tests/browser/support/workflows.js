// A policy with workflows, for the tests of tasks.

import { KEYS, PREAMBLE } from "./policy.js";

/** Words in a run's input reach the scripted agent at `rules` and `prices`, and at `draft`. */
export const office = (peers) => `${PREAMBLE}
health: {failures: 100}
tasks:
  retries: 0
  callbacks: {hosts: ["${new URL(peers.url).host}"], secret: secret-for-the-browser-tests}
callers:
  web: {key: ${KEYS.web}}
  nightly: {key: ${KEYS.nightly}}
agents:
  reader: {openai: {url: AGENT}, price: {per_call: 0.01}}
  writer: {openai: {url: AGENT}, price: {per_call: 0.2}}
  intern: {openai: {url: AGENT}}
  legacy: {openai: {url: "${peers.url}/v1"}}
  travel: {a2a: {url: "${peers.url}/a2a"}}
  review:
    workflow:
      steps:
        clauses: {agent: reader, input: Extract}
        rules: {needs: [clauses], agent: reader, input: "Rules: {{input.text}}"}
        prices: {needs: [clauses], agent: reader, input: "Prices: {{input.text}}"}
        report:
          needs: [rules, prices]
          agent: legacy
          input: "{{rules.text}}"
          idempotent: true
          retries: 0
          fallback: writer
        sign-off: {needs: [report], approval: "{{report.text}}"}
  publish:
    workflow:
      steps:
        draft: {agent: writer, input: "{{input.text}}", on_failure: ask}
        edit: {needs: [draft], approval: "Edit {{draft.text}}"}
        print: {needs: [edit], approval: Print it?}
  mixed:
    workflow:
      steps:
        priced: {agent: writer, input: Hello}
        free: {agent: intern, input: Hello}
  beside:
    workflow:
      steps:
        slow: {agent: reader, input: linger}
        check: {approval: Go ahead?}
        last: {needs: [slow, check], agent: reader, input: Done}
  typed:
    workflow:
      steps:
        draft: {agent: writer, input: crash, on_failure: ask}
        send: {needs: [draft], agent: reader, input: "{{draft.data.city}}"}
  trip:
    workflow:
      steps:
        book: {agent: travel, input: "{{input.text}}"}
routing: {classifier: false}
`;
