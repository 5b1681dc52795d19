# Prometheus alert rules for Usher. docs/how-to/telemetry.md says how to load them.
groups:
  - name: usher
    rules:
      # A call that its caller walked away from is neither a success nor a failure.
      - alert: UsherAgentFailing
        expr: |
          sum by (job, agent) (rate(usher_agent_calls_total{outcome="ok"}[5m]))
            / sum by (job, agent) (rate(usher_agent_calls_total{outcome!="aborted"}[5m])) < 0.9
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Only {{ $value | humanizePercentage }} of calls to {{ $labels.agent }} succeed.

      # An endpoint that is out or resting gets no calls, so the rule above falls silent.
      - alert: UsherEndpointOut
        expr: usher_agent_endpoints{health=~"resting|out|unsupported"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: An endpoint of {{ $labels.agent }} is {{ $labels.health }}.

      - alert: UsherQueueLong
        expr: usher_queue_depth > 100
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.queue }} queue holds {{ $value }} jobs.

      - alert: UsherAgentSlow
        expr: |
          histogram_quantile(0.99,
            sum by (job, agent, le) (rate(usher_agent_call_duration_seconds_bucket[5m]))) > 30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The slowest 1% of calls to {{ $labels.agent }} take over 30 seconds.

      - alert: UsherBudgetNearlySpent
        expr: max by (job, scope, name, per, unit) (usher_budget_spent_ratio) >= 0.8
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.per }} budget of {{ $labels.scope }} {{ $labels.name }} is
            {{ $value | humanizePercentage }} spent.

      - alert: UsherNotReady
        expr: usher_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Usher cannot write its ledger or its store.

      - alert: UsherRedisDown
        expr: usher_redis_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Redis is not answering, so each replica allows only its share of each rate.

      - alert: UsherReplicaDead
        expr: max by (job) (max_over_time(usher_replicas{state="dead"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A replica has died. Until its journal is replayed, its leases count as spent.

      - alert: UsherPolicyRefused
        expr: usher_policy_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The latest policy was refused, so a restart would fail.

      - alert: UsherTaskNeedsDecision
        expr: usher_tasks{state="needs_decision"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A call may have run before a crash, and waits for a person to decide.

      - alert: UsherDeadLetters
        expr: delta(usher_tasks{state="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Tasks have failed, and can be retried from the dashboard.
