# Prometheus alert rules for --metrics-port. They take the label `job` to name the training job.
groups:
  - name: trainagent
    rules:
      - alert: TrainingStalled
        expr: max by (namespace, job) (trainagent_stall_seconds) > 120
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has been stalled for {{ $value | humanizeDuration }}."
          description: Run `trainagent stacks` in any pod to see which rank the others wait for.

      - alert: TrainingRankIsSlow
        expr: max by (namespace, job, rank) (trainagent_rank_slow) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Rank {{ $labels.rank }} slows down {{ $labels.job }}."
          description: Run `trainagent top` in any pod to see where that rank spends its time.

      - alert: TrainingWaitsForNodes
        expr: sum by (namespace, job) (trainagent_phase{phase="waiting"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} has waited 5 minutes for missing nodes."
          description: Run `trainagent status` in a waiting pod to see which nodes are missing.

      # The job's attempt is the highest of its pods', since a new pod starts at 0.
      - alert: TrainingKeepsRestarting
        expr: >-
          max by (namespace, job) (trainagent_attempt)
          - min_over_time((max by (namespace, job) (trainagent_attempt))[1h:1m]) >= 2
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} has restarted {{ $value }} times within an hour."
          description: Run `trainagent report` on the job's --log-dir to see the causes.

      # A job that has ended, or has just resumed from an old checkpoint, has little to lose.
      - alert: TrainingCheckpointIsOld
        expr: >-
          min by (namespace, job) (trainagent_checkpoint_age_seconds) > 7200
          and max by (namespace, job) (trainagent_uptime_seconds) > 7200
          and max by (namespace, job) (trainagent_phase{phase="training"}) == 1
        labels: { severity: warning }
        annotations:
          summary: "The newest checkpoint of {{ $labels.job }} is {{ $value | humanizeDuration }} old."
          description: A fault would lose all steps since then. Run `trainagent status` in any pod to see them.
