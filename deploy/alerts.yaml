# Prometheus alert rules. docs/operations.md has a runbook for each.
# They aggregate over replicas, so one failure fires one alert for each job and limiter.
groups:
  - name: ratelimiter
    rules:
      - alert: RateLimiterDisabled
        expr: sum by (job, component) (increase(http_ratelimiter_disabled_total[5m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.component }} is called with a limit of 0 or less, and allows those calls without counting them."

      - alert: RateLimiterBreakerOpen
        # The maximum over the last minute, so that a flapping breaker still fires the alert.
        expr: sum by (job, component) (max_over_time(http_ratelimiter_breaker_open[1m])) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.component }} cannot use its store on {{ $value }} replica(s); store-error policies apply."

      - alert: RateLimiterFailingOpen
        expr: sum by (job, component) (increase(http_ratelimiter_policy_fallbacks_total{policy="fail_open"}[5m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.component }} allowed calls without counting them because its store failed."

      - alert: RateLimiterTableFull
        expr: sum by (job, component, action) (increase(http_ratelimiter_map_full_total[5m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "The memory table of {{ $labels.component }} is full; the action for new keys is {{ $labels.action }}."

      - alert: RateLimiterForceMemory
        expr: sum by (job, component) (http_ratelimiter_force_memory) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "force_memory is still on in {{ $labels.component }}, so each replica counts in its own memory."

      - alert: RateLimiterReloadFailed
        expr: min by (job, component) (http_ratelimiter_config_last_reload_successful) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.component }} rejected its new config, and would fail to start with it."

      - alert: HostReloadFailed
        # Any config source of a host: the limiter's, the Valkey peer's, the logs' or the app's own.
        expr: min by (job, source) (host_config_last_reload_successful) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The config source {{ $labels.source }} was rejected at its last reload; its previous settings remain in effect."

      - alert: RateLimiterEvictionRisk
        expr: max by (job, component) (http_ratelimiter_eviction_risk) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The server of {{ $labels.component }} may evict keys when it is full, which would reset their usage."
