# The demo's policy. Edit it while the demo runs, and the change takes effect at once.
version: 1
listen: ${DEMO_LISTEN}
env_file: usher.env
admin:
  listen: ${DEMO_ADMIN_LISTEN}
  key: ${DEMO_ADMIN_KEY}

# Off by default. It lets the dashboard show, replay and resend what was asked.
recording: {enabled: true, retention: 1d}

callers:
  demo:
    key: ${DEMO_KEY}
    team: product
    tags: {project: storefront}
    rate: {requests: 600/min, concurrent: 20}
    budget: {usd: 1, per: day}
  help-desk:
    key: ${DEMO_HELP_DESK_KEY}
    team: support
    tags: {project: help-centre}
    budget: {tokens: 20000, per: day}

teams:
  product: {budget: {usd: 20, per: month}}
  support: {budget: {usd: 0.25, per: week}}

guards:
  - {name: cards, detect: [card], action: redact}

# The prices are examples. These agents run inside the demo, and cost nothing.
agents:
  calculator:
    openai: {url: "${DEMO_AGENTS}/calculator/v1"}
    version: 1.0.0
    max_concurrent: 8
    price: {input_per_million: 0.15, output_per_million: 0.60}
    skills:
      arithmetic:
        description: Works out sums, products, powers and percentages
        triggers:
          - What is 15% of 200?
          - What is 12 times 34?
          - Calculate 144 divided by 12
          - What is the square root of 81?
      units:
        description: Converts between units of length, weight, volume and temperature
        triggers:
          - Convert 10 miles to kilometers
          - How many pounds is 70 kilograms?
          - What is 100 fahrenheit in celsius?
  clock:
    a2a: {url: "${DEMO_AGENTS}/clock"}   # its skill comes from its card
    price: {per_call: 0.001}
  manual:
    mcp: {url: "${DEMO_AGENTS}/manual/mcp"}
    price: {input_per_million: 2.50, output_per_million: 10}
    skills:
      search:
        text_argument: query             # this tool may take routed text
        triggers:
          - How do I set a budget for a team?
          - How do I create an API key?
          - How does routing work?
  expenses:
    workflow:
      steps:
        total: {agent: calculator/arithmetic, input: "{{input}}"}
        sign-off: {needs: [total], approval: "Approve this expense? {{total.text}}"}

routing:
  rules:
    - {name: sums, regex: '\d\s*[*^×÷+]\s*[\d(]', to: calculator/arithmetic}
  fallback: manual
