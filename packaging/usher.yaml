# The policy for usher.service. Edits take effect while Usher runs, and `usher check` finds mistakes
# first. docs/reference/policy-keys.md lists every key.
version: 1
listen: 127.0.0.1:8080
storage: /var/lib/usher/usher.db

# Turn on TLS before you listen beyond loopback.
# tls: {cert_file: server.pem, key_file: server.key}

# For the dashboard, put USHER_ADMIN_KEY in usher.env, and restart with these lines.
# env_file: usher.env
# admin:
#   listen: 127.0.0.1:8081
#   key: ${USHER_ADMIN_KEY}

callers:
  my-app:    # `usher keys create my-app` gives it a key
    rate: {requests: 600/min, concurrent: 20}
    budget: {usd: 50, per: month}

# Replace this with your own: any server that speaks OpenAI chat, Anthropic's Messages, A2A or MCP.
agents:
  general:
    openai:
      url: http://127.0.0.1:9001/v1
    price: {input_per_million: 2.50, output_per_million: 10}

routing:
  fallback: general    # takes what no rule or skill does
