# For `promtool test rules`. Each rule has a job that fires it, and one that just does not.
rule_files: [../../docker/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'trainagent_stall_seconds{job="stuck",pod="0"}', values: 0 60 120 180 0 }
      - { series: 'trainagent_stall_seconds{job="stuck",pod="1"}', values: 0 60 120 180 0 }
      - { series: 'trainagent_stall_seconds{job="brief",pod="0"}', values: 0 0 60 120 0 }
    alert_rule_test:
      - alertname: TrainingStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: { job: stuck, severity: critical }
            exp_annotations:
              summary: stuck has been stalled for 3m 0s.
              description: Run `trainagent stacks` in any pod to see which rank the others wait for.
      - { alertname: TrainingStalled, eval_time: 4m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'trainagent_rank_slow{job="sd",rank="3"}', values: 1x12 }
      - { series: 'trainagent_rank_slow{job="sd",rank="4"}', values: 0x4 1x8 }
    alert_rule_test:
      - alertname: TrainingRankIsSlow
        eval_time: 11m
        exp_alerts:
          - exp_labels: { job: sd, rank: "3", severity: warning }
            exp_annotations:
              summary: Rank 3 slows down sd.
              description: Run `trainagent top` in any pod to see where that rank spends its time.

  - interval: 1m
    input_series:
      - { series: 'trainagent_phase{job="late",phase="waiting"}', values: 1x7 }
      - { series: 'trainagent_phase{job="soon",phase="waiting"}', values: 1x3 0x4 }
      - { series: 'trainagent_phase{job="soon",phase="training"}', values: 1x7 }
    alert_rule_test:
      - alertname: TrainingWaitsForNodes
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: late, severity: warning }
            exp_annotations:
              summary: late has waited 5 minutes for missing nodes.
              description: Run `trainagent status` in a waiting pod to see which nodes are missing.

  - interval: 1m
    input_series:
      - { series: 'trainagent_attempt{job="flaky",pod="0"}', values: 0x10 1x10 2x80 }
      # One eviction in a long run: the new pod starts at 0, and then learns the job's attempt.
      - { series: 'trainagent_attempt{job="evicted",pod="0"}', values: 5x20 6x80 }
      - { series: 'trainagent_attempt{job="evicted",pod="1"}', values: 5x18 0 0 6x80 }
    alert_rule_test:
      - alertname: TrainingKeepsRestarting
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: flaky, severity: warning }
            exp_annotations:
              summary: flaky has restarted 2 times within an hour.
              description: Run `trainagent report` on the job's --log-dir to see the causes.
      - { alertname: TrainingKeepsRestarting, eval_time: 90m, exp_alerts: [] }

  - interval: 1m
    input_series:
      - { series: 'trainagent_checkpoint_age_seconds{job="rare",pod="0"}', values: 0+60x125 0+60x5 }
      - { series: 'trainagent_checkpoint_age_seconds{job="rare",pod="1"}', values: 0+60x125 0+60x5 }
      - { series: 'trainagent_uptime_seconds{job="rare"}', values: 600+60x130 }
      - { series: 'trainagent_phase{job="rare",phase="training"}', values: 1x130 }
      # It has finished, and holds.
      - { series: 'trainagent_checkpoint_age_seconds{job="done"}', values: 0+60x130 }
      - { series: 'trainagent_uptime_seconds{job="done"}', values: 600+60x130 }
      - { series: 'trainagent_phase{job="done",phase="training"}', values: 1 0x129 }
      # It has gone on from last week's checkpoint.
      - { series: 'trainagent_checkpoint_age_seconds{job="resumed"}', values: _x100 604800+60x30 }
      - { series: 'trainagent_uptime_seconds{job="resumed"}', values: _x100 0+60x30 }
      - { series: 'trainagent_phase{job="resumed",phase="training"}', values: _x100 1x30 }
    alert_rule_test:
      - { alertname: TrainingCheckpointIsOld, eval_time: 120m, exp_alerts: [] }
      - alertname: TrainingCheckpointIsOld
        eval_time: 125m
        exp_alerts:
          - exp_labels: { job: rare, severity: warning }
            exp_annotations:
              summary: The newest checkpoint of rare is 2h 5m 0s old.
              description: A fault would lose all steps since then. Run `trainagent status` in any pod to see them.
      - { alertname: TrainingCheckpointIsOld, eval_time: 126m, exp_alerts: [] }
