# yaml-language-server: $schema=../../docs/policy.schema.json
version: 1
env_file: defaults.env
listen: ${GATEWAY_ADDRESS}
admin: {listen: "${ADMIN_ADDRESS}", key: "${USHER_ADMIN_KEY}"}

callers:
  me: {anonymous: true}   # give this a key before you listen beyond loopback

routing:
  model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2

agents:
  contract-review:
    skills:
      review:
        triggers:
          - Review this contract
          - Is this agreement safe to sign?
          - Check these terms for legal risks
          - 审查这份合同
          - 这份协议可以签吗？
          - 帮我看看这些条款有什么法律风险
    workflow:
      steps:
        clauses:
          agent: extractor
          input: "{{input}}"
        risks:
          needs: [clauses]
          agent: checker/check
          input: "{{clauses.data}}"
        report:
          needs: [risks]
          agent: writer
          input:
            language: "{{clauses.data.language}}"
            risks: "{{risks.data.risks}}"
        sign-off:
          needs: [report]
          approval: |-
            {{report.text}}

            Reply approve or reject. 请回复“批准”或“拒绝”。

  # The prices are made up, to show how a run's cost adds up.
  extractor:
    internal: true
    a2a: {url: "${AGENTS_URL}/extract"}
    price: {per_call: 0.001}
    idempotent: true
  checker:
    internal: true
    a2a: {url: "${AGENTS_URL}/check"}
    price: {per_call: 0.002}
    idempotent: true
    skills:
      check:
        schemas:
          "1": {input: schemas/contract.json, output: schemas/risks.json}
  writer:
    internal: true
    a2a: {url: "${AGENTS_URL}/write"}
    price: {per_call: 0.001}
    idempotent: true
