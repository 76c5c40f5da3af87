# The same settings as service-limits.json:
#   go run ./recipes/service --http-ratelimiter config/service-limits.yaml
use_memory_fallback: true
memory_max_entries: 1000000
memory_map_full_policy: deny
wait_missing_ttl_policy: proceed
quotas:
  home: # GET /, for each address
    on_store_error: memory_fallback
    rules:
      - {algorithm: fixed_window, limit: 30, window: 1m}
  login: # POST /login, for each account
    on_store_error: memory_fallback
    rules:
      - {algorithm: sliding_log, limit: 5, window: 15m, lockout: 30m, max_lockout: 24h}
  login_address: # POST /login, for each address
    on_store_error: memory_fallback
    rules:
      - {algorithm: fixed_window, limit: 100, window: 1m}
