# Edits take effect while Usher runs. The variables come from ../.env.
version: 1
listen: 0.0.0.0:8080
storage: /var/lib/usher/usher.db
admin:
  listen: 0.0.0.0:8081
  key: ${USHER_ADMIN_KEY}

callers:
  my-app:
    key: ${MY_APP_KEY}
    rate: {requests: 600/min, concurrent: 20}
    budget: {usd: 50, per: month}

# Replace this with your own. The name stands for the machine that runs the container.
agents:
  general:
    openai:
      url: http://host.docker.internal:9001/v1
    price: {input_per_million: 2.50, output_per_million: 10}

routing:
  fallback: general
