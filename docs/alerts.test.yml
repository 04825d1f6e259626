# A firing and a quiet case for each alert: promtool test rules docs/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a tenth is refused
    interval: 1m
    input_series:
      - series: 'bounded_admitted_total{job="shop", name="api"}'
        values: 0+900x15
      - series: 'bounded_dropped_total{job="shop", name="api", reason="full"}'
        values: 0+100x15
    alert_rule_test:
      - alertname: BoundedDropping
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: shop, name: api, severity: critical}
            exp_annotations:
              summary: api drops 10% of its work
              next: >-
                Split the drops by reason. If arrivals rose, add instances or cut the source.
                If admissions fell, look at what it calls, and do not raise the limit.

  - name: a fault of half a minute is over
    interval: 15s
    input_series:
      - series: 'bounded_admitted_total{job="shop", name="api"}'
        values: 0+250x60
      - series: 'bounded_dropped_total{job="shop", name="api", reason="full"}'
        values: 0+0x22 250 500 750+0x35
      - series: 'bounded_dropped_total{job="shop", name="api", reason="key_limit"}'
        values: 0+0x22 250 500 750+0x35
      - series: 'bounded_runtime_scheduler_latency_seconds_bucket{job="shop", name="main", le="0.1"}'
        values: 0+150x22 3300 3300 3300+150x35
      - series: 'bounded_runtime_scheduler_latency_seconds_bucket{job="shop", name="main", le="0.5"}'
        values: 0+150x60
      - series: 'bounded_runtime_scheduler_latency_seconds_bucket{job="shop", name="main", le="+Inf"}'
        values: 0+150x60
    alert_rule_test:
      - {alertname: BoundedDropping, eval_time: 11m, exp_alerts: []}
      - {alertname: BoundedOverQuota, eval_time: 11m, exp_alerts: []}
      - {alertname: BoundedSchedulerSlow, eval_time: 11m, exp_alerts: []}

  - name: half is spilled, and a thousandth is lost
    interval: 1m
    input_series:
      - series: 'bounded_admitted_total{job="shop", name="api"}'
        values: 0+499x15
      - series: 'bounded_dropped_total{job="shop", name="api", reason="spilled"}'
        values: 0+500x15
      - series: 'bounded_dropped_total{job="shop", name="api", reason="spill_failed"}'
        values: 0+1x15
    alert_rule_test:
      - alertname: BoundedDropping
        eval_time: 12m
        exp_alerts: []

  - name: one tenant is over its ceiling
    interval: 1m
    input_series:
      - series: 'bounded_admitted_total{job="shop", name="api"}'
        values: 0+100x15
      - series: 'bounded_dropped_total{job="shop", name="api", reason="full"}'
        values: 0+0x15
      - series: 'bounded_dropped_total{job="shop", name="api", reason="key_limit"}'
        values: 0+800x15
      - series: 'bounded_dropped_total{job="shop", name="api", reason="cost"}'
        values: 0+100x15
    alert_rule_test:
      - alertname: BoundedDropping
        eval_time: 12m
        exp_alerts: []
      - alertname: BoundedOverQuota
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: shop, name: api, severity: warning}
            exp_annotations:
              summary: api refuses 90% of its work as over a quota
              next: >-
                Find the caller in your access log. If every caller is refused, check the keys
                and the size of the quota.

  - name: one tenant is over its rate, and overflows the rate's queue
    interval: 1m
    input_series:
      - series: 'bounded_admitted_total{job="shop", name="api"}'
        values: 0+100x15
      - series: 'bounded_dropped_total{job="shop", name="api", reason="keys_full"}'
        values: 0+0x15
      - series: 'bounded_dropped_total{job="shop", name="api", reason="rate_limited"}'
        values: 0+500x15
      - series: 'bounded_dropped_total{job="shop", name="api", reason="full"}'
        values: 0+300x15
      - series: 'bounded_dropped_total{job="shop", name="api", reason="cancelled"}'
        values: 0+100x15
      - series: 'bounded_rate_info{job="shop", name="api"}'
        values: 1+0x15
      - series: 'bounded_limit{job="shop", name="api"}'
        values: 0+0x15
    alert_rule_test:
      - alertname: BoundedDropping
        eval_time: 12m
        exp_alerts: []
      - alertname: BoundedOverQuota
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: shop, name: api, severity: warning}
            exp_annotations:
              summary: api refuses 90% of its work as over a quota
              next: >-
                Find the caller in your access log. If every caller is refused, check the keys
                and the size of the quota.

  - name: a tenth of the others' work is refused during one tenant's flood
    interval: 1m
    input_series:
      - series: 'bounded_admitted_total{job="shop", name="api"}'
        values: 0+900x15
      - series: 'bounded_dropped_total{job="shop", name="api", reason="full"}'
        values: 0+100x15
      - series: 'bounded_dropped_total{job="shop", name="api", reason="key_limit"}'
        values: 0+90000x15
    alert_rule_test:
      - alertname: BoundedDropping
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: shop, name: api, severity: critical}
            exp_annotations:
              summary: api drops 10% of its work
              next: >-
                Split the drops by reason. If arrivals rose, add instances or cut the source.
                If admissions fell, look at what it calls, and do not raise the limit.

  - name: a limiter that shares its name with a rate refuses a tenth
    interval: 1m
    input_series:
      - series: 'bounded_admitted_total{job="shop", name="api"}'
        values: 0+900x15
      - series: 'bounded_dropped_total{job="shop", name="api", reason="full"}'
        values: 0+100x15
      - series: 'bounded_rate_info{job="shop", name="api"}'
        values: 1+0x15
      - series: 'bounded_limit{job="shop", name="api"}'
        values: 8+0x15
    alert_rule_test:
      - alertname: BoundedDropping
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: shop, name: api, severity: critical}
            exp_annotations:
              summary: api drops 10% of its work
              next: >-
                Split the drops by reason. If arrivals rose, add instances or cut the source.
                If admissions fell, look at what it calls, and do not raise the limit.
      - alertname: BoundedOverQuota
        eval_time: 12m
        exp_alerts: []

  - name: the queue never empties
    interval: 1m
    input_series:
      - series: 'bounded_queue_depth{job="shop", name="api"}'
        values: 0 30+0x15
    alert_rule_test:
      - alertname: BoundedStandingQueue
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: shop, name: api, severity: warning}
            exp_annotations:
              summary: The queue of api has not been shorter than 30 for 5 minutes
              next: >-
                Work arrives faster than it ends, and a longer queue only adds delay.
                Add capacity, or shed sooner with max_wait or Queue::adaptive.

  - name: the queue empties between bursts
    interval: 1m
    input_series:
      - series: 'bounded_queue_depth{job="shop", name="api"}'
        values: 90 90 90 0 90 90 90 0 90 90 90 0 90 90 90 0
    alert_rule_test:
      - alertname: BoundedStandingQueue
        eval_time: 14m
        exp_alerts: []

  - name: nearly every slot is held
    interval: 1m
    input_series:
      - series: 'bounded_in_flight{job="shop", name="api"}'
        values: 19+0x15
      - series: 'bounded_limit{job="shop", name="api"}'
        values: 20+0x15
    alert_rule_test:
      - alertname: BoundedSaturated
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: shop, name: api, severity: warning}
            exp_annotations:
              summary: api uses 95% of its slots
              next: >-
                If what it calls has room, raise the limit; if not, add capacity there.
                If traffic has not grown, compare two dumps for a leak.

  - name: half the slots are held, and a queue layer has no limit
    interval: 1m
    input_series:
      - series: 'bounded_in_flight{job="shop", name="api"}'
        values: 10+0x15
      - series: 'bounded_limit{job="shop", name="api"}'
        values: 20+0x15
      - series: 'bounded_in_flight{job="shop", name="front"}'
        values: 10+0x15
      - series: 'bounded_limit{job="shop", name="front"}'
        values: 0+0x15
    alert_rule_test:
      - alertname: BoundedSaturated
        eval_time: 12m
        exp_alerts: []

  - name: slots are held and nothing is admitted
    interval: 1m
    input_series:
      - series: 'bounded_in_flight{job="shop", name="api"}'
        values: 8+0x25
      - series: 'bounded_admitted_total{job="shop", name="api"}'
        values: 0 50 100+0x23
    alert_rule_test:
      - alertname: BoundedNoProgress
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: shop, name: api, severity: critical}
            exp_annotations:
              summary: api holds 8 slots, and nothing has started or ended for 10 minutes
              next: >-
                Take a dump before restarting. Its oldest holders, and any that are not polled or
                whose body is unread, name the line. Give that work a timeout.

  - name: one is full and moving, one idle, one draining, and two hold open streams
    interval: 1m
    input_series:
      - series: 'bounded_in_flight{job="shop", name="api"}'
        values: 8+0x25
      - series: 'bounded_admitted_total{job="shop", name="api"}'
        values: 0+50x25
      - series: 'bounded_in_flight{job="shop", name="idle"}'
        values: 0+0x25
      - series: 'bounded_admitted_total{job="shop", name="idle"}'
        values: 40+0x25
      - series: 'bounded_in_flight{job="shop", name="draining"}'
        values: 40-1x25
      - series: 'bounded_admitted_total{job="shop", name="draining"}'
        values: 40+0x25
      - series: 'bounded_in_flight{job="shop", name="api.watch"}'
        values: 3+0x25
      - series: 'bounded_admitted_total{job="shop", name="api.watch"}'
        values: 40+0x25
      - series: 'bounded_in_flight{job="shop", name="api.reflection"}'
        values: 3+0x25
      - series: 'bounded_admitted_total{job="shop", name="api.reflection"}'
        values: 40+0x25
    alert_rule_test:
      - alertname: BoundedNoProgress
        eval_time: 20m
        exp_alerts: []

  - name: a server keeps the same connections
    interval: 1m
    input_series:
      - series: 'bounded_in_flight{job="shop", name="edge"}'
        values: 8+0x25
      - series: 'bounded_admitted_total{job="shop", name="edge"}'
        values: 8+0x25
      - series: 'bounded_server_info{job="shop", name="edge"}'
        values: 1+0x25
    alert_rule_test:
      - alertname: BoundedNoProgress
        eval_time: 20m
        exp_alerts: []

  - name: the exporter expires the series of a stuck limiter
    interval: 1m
    input_series:
      - series: 'bounded_in_flight{job="shop", instance="a", name="api"}'
        values: 0 3 8 8 8 stale
      - series: 'bounded_admitted_total{job="shop", instance="a", name="api"}'
        values: 0 50 100 100 100 stale
      - series: 'up{job="shop", instance="a"}'
        values: 1+0x60
    alert_rule_test:
      - alertname: BoundedNoProgress
        eval_time: 14m
        exp_alerts: []
      - alertname: BoundedNoProgress
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: shop, instance: a, name: api, severity: critical}
            exp_annotations:
              summary: api holds 8 slots, and nothing has started or ended for 10 minutes
              next: >-
                Take a dump before restarting. Its oldest holders, and any that are not polled or
                whose body is unread, name the line. Give that work a timeout.
      - alertname: BoundedNoProgress
        eval_time: 60m
        exp_alerts:
          - exp_labels: {job: shop, instance: a, name: api, severity: critical}
            exp_annotations:
              summary: api holds 8 slots, and nothing has started or ended for 10 minutes
              next: >-
                Take a dump before restarting. Its oldest holders, and any that are not polled or
                whose body is unread, name the line. Give that work a timeout.

  - name: series end because the limiter is idle, its work ended, or its process is down or gone
    interval: 1m
    input_series:
      - series: 'bounded_in_flight{job="shop", instance="a", name="idle"}'
        values: 3 0 0 0 stale
      - series: 'bounded_in_flight{job="shop", instance="a", name="ended"}'
        values: 1 1 1 stale _x8 0 0 stale
      - series: 'up{job="shop", instance="a"}'
        values: 1+0x25
      - series: 'bounded_in_flight{job="shop", instance="down", name="api"}'
        values: 8 8 8 stale
      - series: 'up{job="shop", instance="down"}'
        values: 1 1 1 0+0x22
      - series: 'bounded_in_flight{job="shop", instance="gone", name="api"}'
        values: 8 8 8 stale
      - series: 'up{job="shop", instance="gone"}'
        values: 1 1 1 stale
    alert_rule_test:
      - alertname: BoundedNoProgress
        eval_time: 20m
        exp_alerts: []

  - name: a job of eight minutes brings back the series of an idle limiter
    interval: 1m
    input_series:
      - series: 'bounded_in_flight{job="shop", instance="a", name="api"}'
        values: 0 0 stale _x12 1+0x8 0
      - series: 'bounded_admitted_total{job="shop", instance="a", name="api"}'
        values: 40 40 stale _x12 1+0x9
      - series: 'up{job="shop", instance="a"}'
        values: 1+0x25
    alert_rule_test:
      - alertname: BoundedNoProgress
        eval_time: 22m
        exp_alerts: []

  - name: every probe fails
    interval: 1m
    input_series:
      - series: 'bounded_breaker_state{job="shop", name="stock", state="open"}'
        values: 0 1 1 0 1 1 0 1 1 0 1
      - series: 'bounded_breaker_state{job="shop", name="stock", state="half_open"}'
        values: 0 0 0 1 0 0 1 0 0 1 0
      - series: 'bounded_dropped_total{job="shop", name="stock", reason="breaker_open"}'
        values: 0+500x10
    alert_rule_test:
      - alertname: BoundedBreakerOpen
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: shop, name: stock, severity: critical}
            exp_annotations:
              summary: Breaker stock has refused calls for 5 minutes without closing
              next: >-
                Look at the service that it calls, and at the timeout beneath it.
                It closes by itself when its probes succeed.

  - name: one breaker closes again each time, and one is no longer called
    interval: 1m
    input_series:
      - series: 'bounded_breaker_state{job="shop", name="stock", state="open"}'
        values: 0 1 1 0 1 1 0 1 1 0 1
      - series: 'bounded_breaker_state{job="shop", name="stock", state="half_open"}'
        values: 0+0x10
      - series: 'bounded_dropped_total{job="shop", name="stock", reason="breaker_open"}'
        values: 0+500x10
      - series: 'bounded_breaker_state{job="shop", name="unused", state="open"}'
        values: 0 1+0x9
      - series: 'bounded_breaker_state{job="shop", name="unused", state="half_open"}'
        values: 0+0x10
      - series: 'bounded_dropped_total{job="shop", name="unused", reason="breaker_open"}'
        values: 0 40+0x9
    alert_rule_test:
      - alertname: BoundedBreakerOpen
        eval_time: 10m
        exp_alerts: []

  - name: one fleet has lost Redis, and the other's Redis restarted once
    interval: 1m
    input_series:
      - series: 'bounded_redis_errors_total{job="shop", name="db"}'
        values: 1+60x10
      - series: 'bounded_redis_errors_total{job="shop", name="restarted"}'
        values: 1 1 1 30 60+0x6
    alert_rule_test:
      - alertname: BoundedRedisFailing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: shop, name: db, severity: warning}
            exp_annotations:
              summary: Fleet db has kept failing to reach Redis for 5 minutes
              next: >-
                Read the error in the fleet's status() or error(), or in its "lost Redis" event.
                While a process is cut off, it refuses work or keeps only its local limit.

  - name: twenty tasks leak each minute
    interval: 1m
    input_series:
      - series: 'bounded_runtime_tasks{job="shop", name="main"}'
        values: 100+20x89 1880+0x30
    alert_rule_test:
      - alertname: BoundedTasksRising
        eval_time: 119m
        exp_alerts:
          - exp_labels: {job: shop, name: main, severity: warning}
            exp_annotations:
              summary: Runtime main keeps gaining tasks, and now has at least 1880
              next: >-
                Unless connections have grown as much, compare two dumps. If no line grows,
                the tasks come from a plain tokio::spawn, so give them a Group or a Pool.

  - name: load steps up once
    interval: 1m
    input_series:
      - series: 'bounded_runtime_tasks{job="shop", name="main"}'
        values: 100+0x59 5000+0x60
    alert_rule_test:
      - alertname: BoundedTasksRising
        eval_time: 119m
        exp_alerts: []

  - name: one look in ten is slow
    interval: 1m
    input_series:
      - series: 'bounded_runtime_scheduler_latency_seconds_bucket{job="shop", name="main", le="0.025"}'
        values: 0+540x15
      - series: 'bounded_runtime_scheduler_latency_seconds_bucket{job="shop", name="main", le="0.1"}'
        values: 0+540x15
      - series: 'bounded_runtime_scheduler_latency_seconds_bucket{job="shop", name="main", le="0.5"}'
        values: 0+600x15
      - series: 'bounded_runtime_scheduler_latency_seconds_bucket{job="shop", name="main", le="+Inf"}'
        values: 0+600x15
    alert_rule_test:
      - alertname: BoundedSchedulerSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: shop, name: main, severity: warning}
            exp_annotations:
              summary: Tasks of runtime main wait over 100 ms to run
              next: >-
                If every worker is busy, add CPU or lower the limits. If only some are, a task blocks,
                so move that code to spawn_blocking. If none is, check for CPU throttling.

  - name: one look in six hundred is slow
    interval: 1m
    input_series:
      - series: 'bounded_runtime_scheduler_latency_seconds_bucket{job="shop", name="main", le="0.025"}'
        values: 0+599x15
      - series: 'bounded_runtime_scheduler_latency_seconds_bucket{job="shop", name="main", le="0.1"}'
        values: 0+599x15
      - series: 'bounded_runtime_scheduler_latency_seconds_bucket{job="shop", name="main", le="0.5"}'
        values: 0+600x15
      - series: 'bounded_runtime_scheduler_latency_seconds_bucket{job="shop", name="main", le="+Inf"}'
        values: 0+600x15
    alert_rule_test:
      - alertname: BoundedSchedulerSlow
        eval_time: 12m
        exp_alerts: []
