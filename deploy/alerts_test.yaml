# Run with: promtool test rules deploy/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 30s

tests:
  - name: one call with no limit fires the alert, and a counter reset does not
    interval: 30s
    input_series:
      - series: http_ratelimiter_disabled_total{job="shop",instance="a",component="rl"}
        values: 0x19 1x29 0x20
    alert_rule_test:
      - {eval_time: 9m, alertname: RateLimiterDisabled, exp_alerts: []}
      - eval_time: 10m
        alertname: RateLimiterDisabled
        exp_alerts:
          - exp_labels: {job: shop, component: rl, severity: warning}
            exp_annotations:
              summary: rl is called with a limit of 0 or less, and allows those calls without counting them.
      - {eval_time: 16m, alertname: RateLimiterDisabled, exp_alerts: []}
      - {eval_time: 27m, alertname: RateLimiterDisabled, exp_alerts: []}

  - name: an outage fires one alert for all replicas, and a brief one fires none
    interval: 30s
    input_series:
      - series: http_ratelimiter_breaker_open{job="shop",instance="a",component="rl"}
        values: 0 0 1 0x16 1x9 0x10
      - series: http_ratelimiter_breaker_open{job="shop",instance="b",component="rl"}
        values: 0x19 1x9 0x10
    alert_rule_test:
      - {eval_time: 2m, alertname: RateLimiterBreakerOpen, exp_alerts: []}
      - {eval_time: 3m, alertname: RateLimiterBreakerOpen, exp_alerts: []}
      - {eval_time: 11m, alertname: RateLimiterBreakerOpen, exp_alerts: []}
      - eval_time: 12m
        alertname: RateLimiterBreakerOpen
        exp_alerts:
          - exp_labels: {job: shop, component: rl, severity: critical}
            exp_annotations:
              summary: rl cannot use its store on 2 replica(s); store-error policies apply.
      - {eval_time: 17m, alertname: RateLimiterBreakerOpen, exp_alerts: []}

  - name: a flapping breaker fires the alert
    interval: 30s
    input_series:
      - series: http_ratelimiter_breaker_open{job="shop",instance="a",component="rl"}
        values: 1 0 1 0 1 0 1 0
    alert_rule_test:
      - eval_time: 3m
        alertname: RateLimiterBreakerOpen
        exp_alerts:
          - exp_labels: {job: shop, component: rl, severity: critical}
            exp_annotations:
              summary: rl cannot use its store on 1 replica(s); store-error policies apply.

  - name: only the fail_open policy fires the alert
    interval: 30s
    input_series:
      - series: http_ratelimiter_policy_fallbacks_total{job="shop",instance="a",component="rl",policy="fail_open"}
        values: 0x19 3x20
      - series: http_ratelimiter_policy_fallbacks_total{job="shop",instance="a",component="rl",policy="fail_closed"}
        values: 0+9x40
      - series: http_ratelimiter_policy_fallbacks_total{job="shop",instance="a",component="rl",policy="memory_fallback"}
        values: 0+9x40
    alert_rule_test:
      - {eval_time: 9m, alertname: RateLimiterFailingOpen, exp_alerts: []}
      - eval_time: 10m
        alertname: RateLimiterFailingOpen
        exp_alerts:
          - exp_labels: {job: shop, component: rl, severity: critical}
            exp_annotations:
              summary: rl allowed calls without counting them because its store failed.
      - {eval_time: 16m, alertname: RateLimiterFailingOpen, exp_alerts: []}

  - name: a full table fires the alert with its action label
    interval: 30s
    input_series:
      - series: http_ratelimiter_map_full_total{job="shop",instance="a",component="rl",action="deny"}
        values: 0x19 7x20
      - series: http_ratelimiter_map_full_total{job="shop",instance="a",component="rl",action="allow"}
        values: 0x40
    alert_rule_test:
      - {eval_time: 9m, alertname: RateLimiterTableFull, exp_alerts: []}
      - eval_time: 10m
        alertname: RateLimiterTableFull
        exp_alerts:
          - exp_labels: {job: shop, component: rl, action: deny, severity: critical}
            exp_annotations:
              summary: The memory table of rl is full; the action for new keys is deny.
      - {eval_time: 16m, alertname: RateLimiterTableFull, exp_alerts: []}

  - name: force_memory fires the alert after 30 minutes
    interval: 30s
    input_series:
      - series: http_ratelimiter_force_memory{job="shop",instance="a",component="rl"}
        values: 1x69 0x10
      - series: http_ratelimiter_force_memory{job="shop",instance="b",component="rl"}
        values: 0x80
    alert_rule_test:
      - {eval_time: 29m, alertname: RateLimiterForceMemory, exp_alerts: []}
      - eval_time: 30m
        alertname: RateLimiterForceMemory
        exp_alerts:
          - exp_labels: {job: shop, component: rl, severity: warning}
            exp_annotations:
              summary: force_memory is still on in rl, so each replica counts in its own memory.
      - {eval_time: 36m, alertname: RateLimiterForceMemory, exp_alerts: []}

  - name: a failed reload on one replica fires the alert until a reload succeeds
    interval: 30s
    input_series:
      - series: http_ratelimiter_config_last_reload_successful{job="shop",instance="a",component="rl"}
        values: 1x9 0x49 1x10
      - series: http_ratelimiter_config_last_reload_successful{job="shop",instance="b",component="rl"}
        values: 1x70
    alert_rule_test:
      - {eval_time: 9m, alertname: RateLimiterReloadFailed, exp_alerts: []}
      - eval_time: 29m
        alertname: RateLimiterReloadFailed
        exp_alerts:
          - exp_labels: {job: shop, component: rl, severity: warning}
            exp_annotations:
              summary: rl rejected its new config, and would fail to start with it.
      - {eval_time: 31m, alertname: RateLimiterReloadFailed, exp_alerts: []}

  - name: a rejected source fires the alert until a reload succeeds, unless that is within 5 minutes
    interval: 30s
    input_series:
      - series: host_config_last_reload_successful{job="shop",instance="a",source="valkey"}
        values: 1x9 0x49 1x10
      - series: host_config_last_reload_successful{job="shop",instance="b",source="valkey"}
        values: 1x70
      - series: host_config_last_reload_successful{job="shop",instance="a",source="app"}
        values: 1x15 0x5 1x50
    alert_rule_test:
      - {eval_time: 9m, alertname: HostReloadFailed, exp_alerts: []}
      - eval_time: 10m
        alertname: HostReloadFailed
        exp_alerts:
          - exp_labels: {job: shop, source: valkey, severity: warning}
            exp_annotations:
              summary: The config source valkey was rejected at its last reload; its previous settings remain in effect.
      - {eval_time: 31m, alertname: HostReloadFailed, exp_alerts: []}

  - name: eviction risk fires one alert for all replicas, until it is fixed
    interval: 30s
    input_series:
      - series: http_ratelimiter_eviction_risk{job="shop",instance="a",component="rl"}
        values: 1x39 0x10
      - series: http_ratelimiter_eviction_risk{job="shop",instance="b",component="rl"}
        values: 1x39 0x10
      - series: http_ratelimiter_eviction_risk{job="blog",instance="c",component="rl"}
        values: 0x50
    alert_rule_test:
      - {eval_time: 14m, alertname: RateLimiterEvictionRisk, exp_alerts: []}
      - eval_time: 15m
        alertname: RateLimiterEvictionRisk
        exp_alerts:
          - exp_labels: {job: shop, component: rl, severity: warning}
            exp_annotations:
              summary: The server of rl may evict keys when it is full, which would reset their usage.
      - {eval_time: 21m, alertname: RateLimiterEvictionRisk, exp_alerts: []}
