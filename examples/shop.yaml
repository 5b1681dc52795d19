# yaml-language-server: $schema=../docs/policy.schema.json
# An online shop: a web app, signed-in staff and a nightly job share four agents.
version: 1
listen: 0.0.0.0:8080
timezone: Europe/Berlin
admin:
  key: ${USHER_ADMIN_KEY}

budget: {usd: 2000, per: month}

teams:
  shop:
    budget:
      - {usd: 1200, per: month}
      - {usd: 100, per: day}
  back-office:
    budget: {usd: 300, per: month}

callers:
  web-app:
    key: ${WEB_APP_KEY}
    team: shop
    agents: [billing, shipping, general]
    rate: {requests: 600/min, tokens: 200000/min, concurrent: 20}
    per_user:
      rate: {requests: 20/min}
      budget: {usd: 0.50, per: day}
  staff:
    team: back-office
    per_user:
      budget: {usd: 5, per: day}
  nightly:
    key: ${NIGHTLY_KEY}
    team: back-office
    agents: [general]

jwt:
  - issuer: https://login.example.com
    audience: usher
    jwks_url: https://login.example.com/.well-known/jwks.json
    caller: staff
    claims: {team: groups}

agents:
  billing:
    openai:
      url: http://billing.internal:9001/v1
      key: ${BILLING_KEY}
    price: {input_per_million: 2.50, cached_input_per_million: 1.25, output_per_million: 10}
    skills:
      refund:
        description: Refunds and disputed charges
        triggers:
          - I want my money back
          - I was charged twice
          - There is a charge on my card that I don't recognise
      invoice:
        description: Copies of invoices and receipts
        triggers:
          - Send me the invoice for my last order
          - I need a receipt with my company's name on it
  shipping:
    openai:
      url: http://shipping.internal:9002/v1
    price: {per_call: 0.002}
    rate: {concurrent: 50}
    skills:
      track:
        description: Where an order is, and when it will arrive
        triggers:
          - Where is my order?
          - My parcel has not arrived yet
      address:
        description: Changes the delivery address of an order
        triggers:
          - I need to change my delivery address
  analyst:
    openai:
      url: https://api.openai.com/v1
      model: gpt-4o
      key: ${OPENAI_API_KEY}
    price: {input_per_million: 2.50, output_per_million: 10}
    budget: {usd: 25, per: day}
    cheaper: general
    timeouts: {first_byte: 10min}
    skills:
      sales:
        description: Analyses sales and revenue figures
        triggers:
          - Which products sold best last month?
          - Compare this quarter's revenue with the last
  general:
    openai:
      url: http://127.0.0.1:11434/v1
      model: llama3.2
    price: free

routing:
  rules:
    - {name: nightly, caller: nightly, to: general}
    - {name: invoices, regex: 'INV-\d+', to: billing/invoice}
    - {name: refunds, keywords: [refund, Rückerstattung, 退款], to: billing/refund}
  fallback: general
