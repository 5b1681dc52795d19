# yaml-language-server: $schema=../../docs/policy.schema.json
version: 1
env_file: defaults.env
listen: ${GATEWAY_ADDRESS}

callers:
  me: {anonymous: true}   # give this a key before you listen beyond loopback

agents:
  pair-coding:
    budget: {tokens: 200000, per: day}   # covers all four calls of each run
    workflow:
      steps:
        requirements:
          agent: analyst/requirements
          input: "{{input}}"
        code:
          needs: [requirements]
          agent: [plain-coder/code, careful-coder/code]
          reviewer: reviewer/choose
          input: |-
            {{input.text}}

            Requirements:
            {{requirements.text}}
      output: |-
        ## Requirements

        {{requirements.text}}

        ## Code

        {{code.text}}

  # One model plays all four parts. Give any of them an `openai` of its own to mix models.
  analyst:
    internal: true
    openai: &model
      url: ${MODEL_URL}
      model: ${MODEL_NAME}
      key: ${MODEL_KEY}
    max_output_tokens: 400
    skills:
      requirements:
        description: Turns a request into requirements
        instructions: List at most five short, testable requirements for this. Write no code.
  plain-coder:
    internal: true
    openai: *model
    max_output_tokens: 800
    skills:
      code:
        description: Writes the simplest solution
        instructions: Write the simplest Python that meets the requirements, as one code block.
  careful-coder:
    internal: true
    openai: *model
    max_output_tokens: 800
    skills:
      code:
        description: Handles edge cases and bad input
        instructions: Write Python that handles every edge case and bad input, as one code block.
  reviewer:
    internal: true
    openai: *model
    max_output_tokens: 100
    skills:
      choose:
        description: Picks the better of two answers
        instructions: Prefer the code that meets every requirement. If both do, prefer the shorter.
