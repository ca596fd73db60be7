# Prometheus alert rules for the nightly check. See docs/nightly.md.
groups:
  - name: netbench
    rules:
      # One alert for each cause. The summary has figures in it, so it is removed from the labels,
      # or a lasting fault would be a new alert every night. topk keeps one of an old and a new
      # summary, if both are briefly visible.
      - alert: NetbenchFault
        expr: topk without (summary) (1, netbench_cause == 1)
        for: 5m
        labels:
          summary: ""
        annotations:
          summary: >-
            {{ $labels.code }} on {{ or $labels.host $labels.cluster }}
            {{- with $labels.interface }} {{ . }}{{ end }}
          description: "{{ $labels.summary }}"

      # The causes are in the comparison's file, so this fires if only that could not be written.
      - alert: NetbenchNotOk
        expr: netbench_run_ok == 0 unless on (instance, kind, cluster, name) netbench_cause
        for: 5m
        labels:
          severity: error
        annotations:
          summary: "{{ $labels.kind }} on {{ $labels.cluster }} did not pass"
          description: No cause was published. See journalctl -u netbench.

      # In turn: an old run, an old comparison, a pass with no comparison, a comparison with no run,
      # a machine that has stopped publishing, and no metrics at all.
      - alert: NetbenchStale
        expr: |
          (
              time() - netbench_run_timestamp_seconds > 26 * 3600
            or time() - netbench_compare_timestamp_seconds > 26 * 3600
            or (netbench_run_ok == 1 unless netbench_compare_timestamp_seconds)
            or (netbench_compare_timestamp_seconds unless netbench_run_timestamp_seconds)
            or (
              group by (instance) (last_over_time(netbench_run_timestamp_seconds[7d]))
              unless on (instance) (netbench_run_timestamp_seconds or netbench_compare_timestamp_seconds)
            )
          )
          or on () absent(netbench_run_timestamp_seconds)
        for: 15m
        labels:
          severity: error
        annotations:
          summary: netbench's metrics are missing, or over a day old
          description: See systemctl status netbench.timer and journalctl -u netbench.
