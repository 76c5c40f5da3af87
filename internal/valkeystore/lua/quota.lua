-- Quota script, part 5 of 5: the slow path, which runs the state transition of package algo atomically.
--
-- The reply may have a status code instead of a key's value. The key is then unchanged:
local INVALID_VALUE = 0 -- the key has another type, or a malformed value
local OUT_OF_MEMORY = 1 -- the key is new, and the server is out of memory
local TX_ABORTED = 2 -- another key of the same transaction has a status code
-- A negative code is the negated clock. It means that the key's time is outside the calendar periods in the argument.

local PREFETCH_DIVISOR = 10

-- Decides `times` equal attempts: the first `allowed_count` are allowed, and the rest are denied. Only CONSUME and ACQUIRE
-- support times > 1. Returns whether the state changed. With dry_run it changes nothing, and returns whether an attempt
-- would be allowed.
local function run_attempts(op, times, dry_run)
  local kind, n, locked_out, remaining = op.kind, op.n, false, MAX_USED
  for i = 1, #op do
    local u = op[i]
    local rule_remaining = get_remaining(u)
    if rule_remaining < remaining then remaining = rule_remaining end
    if u.lockout > 0 and now < u.locked_until then locked_out = true end
  end

  local cost, available = n, remaining
  if kind == ACQUIRE then
    local priority = metadata and get_mutations().find_competing_priority(op)
    if priority then available = remaining - priority[3] end
  elseif kind ~= CONSUME then
    if kind == PREFETCH then available = math.floor(remaining / PREFETCH_DIVISOR) end
    cost, n = 1, math.max(math.min(n, available), 1)
  end
  local allowed_count = times
  if locked_out or now < blocked_until or available < n then
    allowed_count = 0
  elseif available < times * n then
    allowed_count = (available - available % n) / n
  end
  if dry_run then return allowed_count > 0 end

  local changed, args = allowed_count > 0, op.args
  if changed then
    for i = 1, #op do
      local u = op[i]
      add(u, allowed_count * n, args and args.holder)
      if now >= u.locked_until then u.locked_until = 0 end
    end
    denying = 0
    if args and metadata then get_mutations().clear_priority(op) end
  end
  if allowed_count == times or kind == PREFETCH then return changed end
  if kind == ACQUIRE then return args and get_mutations().record_priority(op) or changed end
  -- A denial caused only by a ban does not mean that the limit was exceeded.
  if remaining - allowed_count * n >= cost then return changed end

  if denying == 0 then denying, changed = 1, true end
  for i = 1, #op do
    local u = op[i]
    if not locked_out and u.lockout > 0 and u.locked_until == 0 and get_remaining(u) < cost then
      u.locked_until, changed = now + u.lockout, true
      if u.max_lockout > 0 then get_mutations().apply_lockout_backoff(u) end
    end
  end
  return changed
end

-- Loads the state of key from value, which is false if MGET found no string. Returns nil, or a status code.
local function load_state(key, value, op)
  -- MGET reports a key of another type as absent.
  if (not value and call('EXISTS', key) == 1) or not decode_state(value or '', op) then
    if op.kind ~= RESET then return INVALID_VALUE end
    call('DEL', key) -- a reset is how users delete an invalid value
    decode_state('', op)
  end
  for i = 1, op.has_calendar and #op or 0 do
    local u = op[i]
    if u.period_end and (now < u.period_start or now >= u.last_period_end) then return -clock end
  end
end

-- Runs op on key, and returns the key's element of the reply. With restore_only, it only restores cached bans.
local function apply_slow_path(key, value, op, restore_only)
  local status = load_state(key, value, op)
  if status then return status end

  local kind = op.kind
  local restored = (op.args or kind == RESET) and get_mutations().prepare_state(op)
  local changed = false
  if restore_only or kind == PEEK or kind == INSPECT then
    changed = false
  elseif kind <= ACQUIRE then
    -- A key with no TTL is rewritten with one, even if the attempt is denied.
    changed = run_attempts(op, op.times) or (value and call('PTTL', key) == -1)
  else
    for _ = 1, op.times do
      if op.is_attempt then changed = run_attempts(op, 1) or changed else changed = get_mutations().run_op(op) or changed end
    end
  end

  if changed or restored or shifted then
    -- Tombstones, restored bans and renewed permits are stored even if the server is out of memory: they are rare, and
    -- enforcement depends on them.
    local reject_on_oom = not value and op.n > 0 and not restored and kind ~= RENEW
    if not save_state(key, op, reject_on_oom) then return OUT_OF_MEMORY end
  end
  return value or ''
end

-- Runs ops as one transaction, each on one key. This mirrors algo.Transact.
local function run_transaction(ops, values)
  local first_denied, failed_index, status, new_key_index
  for i = 1, #ops do
    local op = ops[i]
    status = load_state(KEYS[key_offset + i], values[i], op)
    if status then
      failed_index = i
      break
    end
    if op.is_attempt and not first_denied then
      if op.args then get_mutations().prepare_state(op) end
      if not run_attempts(op, 1, true) and not op.shadow then first_denied = i end
    end
    if not values[i] and op.kind ~= REFUND then new_key_index = i end
  end

  -- Before any write, check that the server has memory for a new key. SET XX on an absent key writes nothing.
  if new_key_index and not first_denied and not status then
    local probe = not out_of_memory and pcall('SET', KEYS[key_offset + new_key_index], '', 'XX')
    if out_of_memory or (probe and probe.err and string.find(probe.err, 'OOM')) then
      out_of_memory, failed_index, status = true, new_key_index, OUT_OF_MEMORY
    end
  end
  for i = 1, #ops do
    if status then
      reply[1 + key_offset + i] = i == failed_index and status or TX_ABORTED
    else
      reply[1 + key_offset + i] = apply_slow_path(KEYS[key_offset + i], values[i], ops[i], first_denied and i ~= first_denied)
    end
  end
end

-- Each iteration runs the operations at which the fast path (part 2) stopped, and then resumes the fast path.
while pending_ops do
  local ops, values = pending_ops, pending_values
  if ops[1].tx_size > 0 then
    run_transaction(ops, values)
  else
    for i = 1, #values do
      reply[1 + key_offset + i] = reply[1 + key_offset + i] or apply_slow_path(KEYS[key_offset + i], values[i], ops[1])
    end
  end
  arg_index, key_offset = arg_index + #ops, key_offset + #values
  pending_ops, pending_values = run_fast_path()
end

return reply
