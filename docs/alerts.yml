# Prometheus alerting rules for the series of tower-bounded. watch.md explains the thresholds.
#
# A rate that must stay high for 5 minutes is taken over 2. Over 5, a fault of a few seconds would keep it
# high for long enough, and fire its alert when all was well again. Scrape at least once a minute.
groups:
  - name: tower-bounded
    rules:
      # Refusals of callers who asked for more than their share. A rate's queue overflows for that
      # reason too, unless a limiter shares the rate's name.
      - record: bounded:over_quota:rate5m
        expr: |
          rate(bounded_dropped_total{reason=~"key_limit|rate_limited|cost"}[5m])
            or rate(bounded_dropped_total{reason=~"full|evicted|timeout|deadline|cancelled|upload_budget"}[5m])
              and ignoring (reason) (bounded_rate_info unless bounded_limit > 0)

      # A spilled value was stored, so it is an arrival and no loss. Work over its quota is neither,
      # so one tenant's flood cannot hide what the others lose.
      - alert: BoundedDropping
        expr: |
          sum by (job, name) (rate(bounded_dropped_total{reason!="spilled"}[2m]) unless bounded:over_quota:rate5m)
            / (sum by (job, name) (rate(bounded_dropped_total[2m]) unless bounded:over_quota:rate5m)
              + sum by (job, name) (rate(bounded_admitted_total[2m])))
            > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.name }} drops {{ $value | humanizePercentage }} of its work'
          next: >-
            Split the drops by reason. If arrivals rose, add instances or cut the source.
            If admissions fell, look at what it calls, and do not raise the limit.

      - alert: BoundedOverQuota
        expr: |
          sum by (job, name) (rate(bounded_dropped_total[2m]) and bounded:over_quota:rate5m)
            / (sum by (job, name) (rate(bounded_dropped_total[2m]))
              + sum by (job, name) (rate(bounded_admitted_total[2m])))
            > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.name }} refuses {{ $value | humanizePercentage }} of its work as over a quota'
          next: >-
            Find the caller in your access log. If every caller is refused, check the keys
            and the size of the quota.

      - alert: BoundedStandingQueue
        expr: min_over_time(bounded_queue_depth[5m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'The queue of {{ $labels.name }} has not been shorter than {{ $value }} for 5 minutes'
          next: >-
            Work arrives faster than it ends, and a longer queue only adds delay.
            Add capacity, or shed sooner with max_wait or Queue::adaptive.

      # A limit of 0 stands for none.
      - alert: BoundedSaturated
        expr: avg_over_time(bounded_in_flight[5m]) / (avg_over_time(bounded_limit[5m]) > 0) > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.name }} uses {{ $value | humanizePercentage }} of its slots'
          next: >-
            If what it calls has room, raise the limit; if not, add capacity there.
            If traffic has not grown, compare two dumps for a leak.

      # Health watches and reflection sessions are meant to stay open, as are a server's connections.
      # An exporter's idle timeout drops the series of a stuck limiter, so its last value counts
      # for as long as its process is up.
      - alert: BoundedNoProgress
        expr: |
          last_over_time(bounded_in_flight{name!~".*\\.(watch|reflection)"}[1h]) > 0
            and last_over_time(bounded_in_flight[1h]) == last_over_time(bounded_in_flight[1h] offset 10m)
            unless changes(bounded_in_flight[10m]) > 0
            unless increase(bounded_admitted_total[10m]) > 0
            unless last_over_time(bounded_server_info[1h])
            unless (last_over_time(bounded_in_flight[1h])
              unless bounded_in_flight
              unless on (job, instance) up == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.name }} holds {{ $value }} slots, and nothing has started or ended for 10 minutes'
          next: >-
            Take a dump before restarting. Its oldest holders, and any that are not polled or
            whose body is unread, name the line. Give that work a timeout.

      # Each probe makes it half-open, and with no calls it keeps its last state.
      - alert: BoundedBreakerOpen
        expr: |
          sum without (state) (bounded_breaker_state{state!="closed"}) > 0
            and ignoring (reason) rate(bounded_dropped_total{reason="breaker_open"}[2m]) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: 'Breaker {{ $labels.name }} has refused calls for 5 minutes without closing'
          next: >-
            Look at the service that it calls, and at the timeout beneath it.
            It closes by itself when its probes succeed.

      # A process that falls back on a local limit may refuse nothing, and so raise no other alert.
      - alert: BoundedRedisFailing
        expr: rate(bounded_redis_errors_total[2m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Fleet {{ $labels.name }} has kept failing to reach Redis for 5 minutes'
          next: >-
            Read the error in the fleet's status() or error(), or in its "lost Redis" event.
            While a process is cut off, it refuses work or keeps only its local limit.

      # The floor must rise twice running, which a burst or one step in load does not do.
      - alert: BoundedTasksRising
        expr: |
          min_over_time(bounded_runtime_tasks[30m])
              > 1.1 * min_over_time(bounded_runtime_tasks[30m] offset 30m) + 100
            and min_over_time(bounded_runtime_tasks[30m] offset 30m)
              > 1.1 * min_over_time(bounded_runtime_tasks[30m] offset 1h) + 100
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'Runtime {{ $labels.name }} keeps gaining tasks, and now has at least {{ $value }}'
          next: >-
            Unless connections have grown as much, compare two dumps. If no line grows,
            the tasks come from a plain tokio::spawn, so give them a Group or a Pool.

      - alert: BoundedSchedulerSlow
        expr: |
          histogram_quantile(0.99, rate(bounded_runtime_scheduler_latency_seconds_bucket[2m])) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Tasks of runtime {{ $labels.name }} wait over 100 ms to run'
          next: >-
            If every worker is busy, add CPU or lower the limits. If only some are, a task blocks,
            so move that code to spawn_blocking. If none is, check for CPU throttling.
