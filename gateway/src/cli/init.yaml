# yaml-language-server: $schema=@SCHEMA_FILE@
# Edits take effect while Usher runs. `usher check` finds mistakes first.
version: 1
listen: 127.0.0.1:8080
storage: usher.db
env_file: @ENV_FILE@    # holds the keys below; keep it out of version control

admin:
  listen: 127.0.0.1:8081
  key: ${USHER_ADMIN_KEY}

callers:
  my-app:
    key: ${MY_APP_KEY}
    rate: {requests: 600/min, concurrent: 20}
    budget: {usd: 50, per: month}

# Replace these with your own: any server that speaks OpenAI chat completions.
agents:
  billing:
    openai:
      url: http://127.0.0.1:9001/v1
      # model: some-model
      # key: ${BILLING_KEY}
    price: {input_per_million: 2.50, output_per_million: 10}
    skills:
      refund:
        description: Refunds and disputed charges
        triggers:    # requests as your users word them
          - I want my money back
          - I was charged twice
  general:
    openai:
      url: http://127.0.0.1:9002/v1
    price: free

routing:
  rules:    # tried first, in order
    - {name: invoices, regex: 'INV-\d+', to: billing}
  fallback: general    # takes what no rule or skill does
