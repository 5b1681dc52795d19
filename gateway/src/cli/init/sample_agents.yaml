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
