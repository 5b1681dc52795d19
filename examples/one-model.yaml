# yaml-language-server: $schema=../docs/policy.schema.json
# The smallest useful policy: a key and a budget in front of one model. With no skills to match,
# no embedding model is loaded.
version: 1

callers:
  my-app:
    key: ${MY_APP_KEY}
    budget: {usd: 20, per: month}

agents:
  assistant:
    openai:
      url: https://api.openai.com/v1
      model: gpt-4o-mini
      key: ${OPENAI_API_KEY}
    price: {input_per_million: 0.15, cached_input_per_million: 0.075, output_per_million: 0.60}

routing:
  fallback: assistant
