# Each alert fires on one side of its line, and not on the other. Run by `promtool test rules`.
rule_files: [../../monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'usher_agent_calls_total{agent="bad", outcome="ok"}', values: 0+80x15}
      - {series: 'usher_agent_calls_total{agent="bad", outcome="failed"}', values: 0+20x15}
      - {series: 'usher_agent_calls_total{agent="good", outcome="ok"}', values: 0+91x15}
      - {series: 'usher_agent_calls_total{agent="good", outcome="failed"}', values: 0+9x15}
      - {series: 'usher_agent_calls_total{agent="good", outcome="aborted"}', values: 0+50x15}
      - {series: 'usher_agent_calls_total{agent="idle", outcome="ok"}', values: 0+0x15}
      - {series: 'usher_agent_call_duration_seconds_bucket{agent="slow", le="30"}', values: 0+98x15}
      - {series: 'usher_agent_call_duration_seconds_bucket{agent="slow", le="60"}', values: 0+100x15}
      - {series: 'usher_agent_call_duration_seconds_bucket{agent="slow", le="+Inf"}', values: 0+100x15}
      - {series: 'usher_agent_call_duration_seconds_bucket{agent="good", le="30"}', values: 0+995x15}
      - {series: 'usher_agent_call_duration_seconds_bucket{agent="good", le="60"}', values: 0+1000x15}
      - {series: 'usher_agent_call_duration_seconds_bucket{agent="good", le="+Inf"}', values: 0+1000x15}
      - {series: 'usher_queue_depth{queue="encoder"}', values: 100 100 100 101 101 101}
      - {series: 'usher_budget_spent_ratio{scope="team", name="shop", per="day", unit="usd"}', values: 0.79 0.8}
      - {series: usher_ready, values: 1 1 0 0 0}
      - {series: usher_policy_refused, values: 0 1+0x10}
    alert_rule_test:
      - {alertname: UsherAgentFailing, eval_time: 4m}
      - alertname: UsherAgentFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {agent: bad, severity: critical}
            exp_annotations: {summary: Only 80% of calls to bad succeed.}
      - alertname: UsherAgentSlow
        eval_time: 10m
        exp_alerts:
          - exp_labels: {agent: slow, severity: warning}
            exp_annotations: {summary: The slowest 1% of calls to slow take over 30 seconds.}
      - {alertname: UsherQueueLong, eval_time: 2m}
      - alertname: UsherQueueLong
        eval_time: 5m
        exp_alerts:
          - exp_labels: {queue: encoder, severity: warning}
            exp_annotations: {summary: The encoder queue holds 101 jobs.}
      - {alertname: UsherBudgetNearlySpent, eval_time: 0m}
      - alertname: UsherBudgetNearlySpent
        eval_time: 1m
        exp_alerts:
          - exp_labels: {scope: team, name: shop, per: day, unit: usd, severity: warning}
            exp_annotations: {summary: The day budget of team shop is 80% spent.}
      - {alertname: UsherNotReady, eval_time: 1m}
      - alertname: UsherNotReady
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Usher cannot write its ledger or its store.}
      - {alertname: UsherPolicyRefused, eval_time: 4m}
      - alertname: UsherPolicyRefused
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The latest policy was refused, so a restart would fail."}

  - interval: 1m
    input_series:
      - {series: 'usher_agent_endpoints{agent="billing", health="out"}', values: 0 1x5}
      - {series: 'usher_agent_endpoints{agent="travel", health="failing"}', values: 1x6}
    alert_rule_test:
      - {alertname: UsherEndpointOut, eval_time: 2m}
      - alertname: UsherEndpointOut
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, agent: billing, health: out}
            exp_annotations: {summary: An endpoint of billing is out.}

  - interval: 1m
    input_series:
      - {series: 'usher_tasks{state="needs_decision"}', values: 0 1x9}
      - {series: 'usher_tasks{state="failed"}', values: 2x4 3x4}
    alert_rule_test:
      - {alertname: UsherTaskNeedsDecision, eval_time: 4m}
      - alertname: UsherTaskNeedsDecision
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, state: needs_decision}
            exp_annotations:
              summary: A call may have run before a crash, and waits for a person to decide.
      - {alertname: UsherDeadLetters, eval_time: 4m}
      - alertname: UsherDeadLetters
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, state: failed}
            exp_annotations: {summary: "Tasks have failed, and can be retried from the dashboard."}

  - interval: 1m
    input_series:
      - {series: usher_redis_up, values: 1 0x12}
      - {series: 'usher_replicas{state="dead"}', values: 0x9 1 0x3}
      - {series: 'usher_replicas{state="live"}', values: 2x13}
    alert_rule_test:
      - alertname: UsherRedisDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Redis is not answering, so each replica allows only its share of each rate.
      - {alertname: UsherReplicaDead, eval_time: 9m}
      - alertname: UsherReplicaDead
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A replica has died. Until its journal is replayed, its leases count as spent.
