# Prometheus's alerting rules for one farm. With several, add `by (namespace)` to each aggregation.
groups:
  - name: kiln
    rules:
      - alert: KilnHasNoLeader
        expr: sum(kiln_leader) < 1 or absent(kiln_leader)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No coordinator leads, so nothing builds and no tag moves.
      - alert: KilnHasNoStandby
        expr: count(kiln_engine_up{engine="database"}) < 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Only one coordinator runs, so the farm would stop with its machine.
      - alert: KilnEngineIsAway
        expr: kiln_engine_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use its {{ $labels.engine }}. Its /health says why."
      - alert: KilnLeaderKeepsChanging
        expr: max(max_over_time(kiln_epoch[15m])) - min(min_over_time((kiln_epoch > 0)[15m:30s])) > 5
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The lead has changed more than five times in 15 minutes. The event `lead lost` has the cause.
      - alert: KilnIsUnhealthy
        expr: kiln_healthy == 0 unless on (instance) kiln_engine_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a full disk, damage or too few descriptors. Its /health says which."
      - alert: KilnHasLostWeights
        expr: kiln_store_losses > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Tags or builds have lost weights. `kiln status` names them.
      - alert: KilnBucketLags
        expr: min_over_time(kiln_entries_unwritten[15m]) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Many kernels are only on the leader's disk, and would be compiled again after its loss.
      - alert: KilnHasNoWorkers
        expr: sum(kiln_jobs_waiting) > 0 and sum(kiln_workers) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Jobs wait, and no worker is connected.
