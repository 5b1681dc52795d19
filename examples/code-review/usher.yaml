# yaml-language-server: $schema=../../docs/policy.schema.json
version: 1
env_file: defaults.env
listen: ${GATEWAY_ADDRESS}

callers:
  me: {anonymous: true}   # give this a key before you listen beyond loopback

agents:
  code-review:
    workflow:
      steps:
        search:
          agent: repository/search_files
          input:
            path: .
            pattern: "{{input.text}}"
            excludePatterns: ["**/.*", "**/node_modules", "**/target", "**/venv"]
        sources:
          needs: [search]
          agent: analyser/choose_sources
          input: {listing: "{{search.text}}"}
        read:
          needs: [sources]
          agent: repository/read_multiple_files
          input: {paths: "{{sources.data.paths}}"}
        # These two run at once.
        security:
          needs: [read]
          agent: analyser/check_security
          input: &files
            paths: "{{sources.data.paths}}"
            contents: "{{read.text}}"
        bugs:
          needs: [read]
          agent: analyser/check_bugs
          input: *files
        report:
          needs: [security, bugs]
          agent: analyser/write_report
          input:
            paths: "{{sources.data.paths}}"
            security: "{{security.data.findings}}"
            bugs: "{{bugs.data.findings}}"

  repository:
    internal: true
    mcp:
      command: ["${FILESYSTEM_SERVER}", "${REVIEW_REPOSITORY}"]
      tools: [search_files, read_multiple_files]   # none of those that write
    price: free
    idempotent: true
  analyser:
    internal: true
    mcp:
      command: ["${ANALYSER_PYTHON}", analyser.py, "${REVIEW_REPOSITORY}"]
    price: free
    idempotent: true
