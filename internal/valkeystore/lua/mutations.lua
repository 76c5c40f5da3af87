-- Quota script, part 4 of 5: metadata, bans, refunds, and the other mutations that a typical attempt does not need.
-- These functions mirror metadata.go, ban.go and refund.go in package algo.
--
-- The server allocates every closure on each script call, which costs more than a decision does.
-- So these are created lazily: call them as get_mutations().name(...).

local mutations
local function get_mutations()
  if mutations then return mutations end
  mutations = {}
  local min, max = math.min, math.max
  local TOMBSTONE_LOCKOUTS, TOMBSTONE_BLOCK = 1, 2 -- indexes of a tombstone's values
  local PRIORITY_TTL = 1500

  local function find_metadata(kind, window)
    for i = 1, metadata and #metadata or 0 do
      local record = metadata[i]
      if record.kind == kind and record.window == window and now < record.expires_at then return record end
    end
  end

  local function find_or_add_metadata(kind, window)
    local record = find_metadata(kind, window)
    if not record then
      record, metadata = { 0, 0, 0, kind = kind, window = window, expires_at = 0 }, metadata or {}
      metadata[#metadata + 1] = record
    end
    return record
  end

  -- Waiter priority. The record's values are the waiter's ID, the time at which it began to wait, and its cost.

  function mutations.find_competing_priority(op)
    local priority, args = find_metadata(PRIORITY_KIND, 0), op.args
    if not priority or not args or args.waiter == 0 then return priority end
    if args.waiter ~= priority[1] and now - args.waited >= priority[2] then return priority end
  end

  function mutations.record_priority(op)
    local args = op.args
    if args.waiter == 0 or mutations.find_competing_priority(op) then return false end
    local priority = find_or_add_metadata(PRIORITY_KIND, 0)
    priority.expires_at, priority[1], priority[2], priority[3] = now + PRIORITY_TTL, args.waiter, max(now - args.waited, 0), op.n
    return true
  end

  function mutations.clear_priority(op)
    local priority = find_metadata(PRIORITY_KIND, 0)
    if priority and priority[1] == op.args.waiter then priority.expires_at = 0 end
  end

  -- Bans. The values of a lockout backoff record are the last lockout's length, the previous lockout's length, and
  -- the TTL that the record had when the last lockout started.

  local function write_tombstone(op, field, expires_at)
    for i = 1, #op do expires_at = max(expires_at, now + op[i].lockout, now + op[i].max_lockout) end
    if op.write_tombstone and (expires_at > now or find_metadata(TOMBSTONE_KIND, 0)) then
      local tombstone = find_or_add_metadata(TOMBSTONE_KIND, 0)
      tombstone[field], tombstone.expires_at = now, max(tombstone.expires_at, expires_at)
    end
  end

  function mutations.apply_lockout_backoff(u)
    local backoff = find_or_add_metadata(LOCKOUT_BACKOFF_KIND + u.algorithm, u.window)
    local length = min(max(2 * backoff[1], u.lockout), u.max_lockout)
    backoff[1], backoff[2], backoff[3] = length, backoff[1], max(backoff.expires_at - now, 0)
    u.locked_until = now + length
    backoff.expires_at = u.locked_until + u.max_lockout
  end

  local function lift_lockout(op, u)
    if now < u.locked_until then
      write_tombstone(op, TOMBSTONE_LOCKOUTS, u.locked_until)
      local backoff = find_metadata(LOCKOUT_BACKOFF_KIND + u.algorithm, u.window)
      if backoff then
        backoff.expires_at = min(u.locked_until - backoff[1] + backoff[3], backoff.expires_at)
        backoff[1], backoff[2], backoff[3] = backoff[2], 0, 0
      end
    end
    u.locked_until = 0
  end

  local function reset(op)
    local tombstone = find_metadata(TOMBSTONE_KIND, 0)
    state_id, denying, metadata, other_usage, other_expires_at, other_version =
      op.new_id, 0, tombstone and { tombstone }, '', 0, 1
    for i = 1, #op do
      clear(op[i])
      op[i].locked_until = 0
    end
    write_tombstone(op, TOMBSTONE_LOCKOUTS, last_lockout_end)
  end

  -- Returns the end time of a cached ban if it is later than stored_end and the tombstone does not invalidate the ban.
  local function get_extended_ban_end(stored_end, cached, field)
    local seen, expires_at = min(cached.seen, now - cached.age), min(cached.expires_at, now + cached.left)
    local tombstone = find_metadata(TOMBSTONE_KIND, 0)
    if expires_at > max(stored_end, now) and not (tombstone and seen <= tombstone[field]) then return expires_at end
  end

  local function restore_bans(op)
    local cached, u = op.args.cached_lockout, op[op.args.lockout_rule_index]
    local block_end = get_extended_ban_end(blocked_until, op.args.cached_block, TOMBSTONE_BLOCK)
    local lockout_end = u and get_extended_ban_end(u.locked_until, cached, TOMBSTONE_LOCKOUTS)
    blocked_until = block_end or blocked_until
    if lockout_end then
      if u.locked_until <= now then state_id = op.new_id end -- so that no refund of an earlier charge lifts the lockout
      u.locked_until = lockout_end
      if u.max_lockout > 0 then
        local backoff = find_or_add_metadata(LOCKOUT_BACKOFF_KIND + u.algorithm, u.window)
        backoff[1], backoff.expires_at = max(backoff[1], cached.length), lockout_end + u.max_lockout
      end
    end
    return block_end or lockout_end
  end

  -- Applies a reset and restores cached bans, which precede the operation itself. Returns whether it restored a ban.
  function mutations.prepare_state(op)
    if op.kind == RESET then reset(op) end
    return op.args and restore_bans(op)
  end

  -- Refunds and credits. The refund, release and credit functions return whether they changed the state.

  local function return_tokens(u, n)
    u.used = u.used - n
    update_expiry(u)
    if u.expires_at > 0 then
      local total = find_or_add_metadata(REFUND_TOTAL_KIND, u.window)
      total.expires_at, total[1] = u.expires_at, min(total[1] + n, MAX_USED)
    end
  end

  local function refund_tokens(u, n, args)
    local total = find_metadata(REFUND_TOTAL_KIND, u.window)
    local refunded = total and total[1] or 0
    local tokens, remainder = mul_add_div(u.limit, max(now - args.charged_at, 0), max(u.window - u.extra, 0), u.window)
    local min_refilled, max_refilled = tokens - 1, remainder == 0 and tokens - 1 or tokens
    local outstanding = args.charged - min_refilled
    if refunded < MAX_USED then outstanding = max(outstanding, u.receipt_level - refunded - max_refilled) end
    outstanding = min(outstanding, u.used)
    if args.charged_at < u.start or outstanding <= 0 then return false end
    if n >= outstanding then n, u.extra = outstanding, 0 end
    return_tokens(u, n)
    return true
  end

  -- Subtracts up to n units from the log entry at byte position pos, and returns the number subtracted.
  local function subtract_from_entry(u, pos, n)
    local at, units = unpack(LOG_ENTRY, u.log, pos)
    n = min(n, units)
    local new_entry = n < units and pack(LOG_ENTRY, at, units - n) or ''
    u.used, u.log = u.used - n, sub(u.log, 1, pos - 1) .. new_entry .. sub(u.log, pos + LOG_ENTRY_SIZE)
    return n
  end

  local function refund_units(u, n, charged_at)
    local refunded = 0
    if u.algorithm == SLIDING_LOG then
      for pos = #u.log - LOG_ENTRY_SIZE + 1, 1, -LOG_ENTRY_SIZE do
        local at = unpack(LOG_ENTRY, u.log, pos)
        if at == charged_at then refunded = subtract_from_entry(u, pos, n) end
        if at <= charged_at then break end
      end
    elseif charged_at >= u.start then
      refunded = min(n, u.used)
      u.used = u.used - refunded
    elseif u.algorithm == SLIDING_WINDOW and charged_at >= u.start - u.window then
      refunded = min(n, u.extra)
      u.extra = u.extra - refunded
    end
    if refunded > 0 then update_expiry(u) end
    return refunded > 0
  end

  local function release_permits(u, holder)
    for pos = 1, #u.log, PERMIT_ENTRY_SIZE do
      local _, n, entry_holder = unpack(PERMIT_ENTRY, u.log, pos)
      if entry_holder == holder then
        u.used, u.log = u.used - n, sub(u.log, 1, pos - 1) .. sub(u.log, pos + PERMIT_ENTRY_SIZE)
        update_expiry(u)
        return true
      end
    end
    return false
  end

  local function refund(op)
    local args, changed = op.args, false
    if op[1].algorithm == CONCURRENCY then return release_permits(op[1], args.holder) end
    if args.receipt_id ~= state_id then return false end
    for i = 1, #op do
      local u = op[i]
      if u.algorithm == TOKEN_BUCKET then
        changed = refund_tokens(u, op.n, args) or changed
      else
        changed = refund_units(u, op.n, args.charged_at) or changed
      end
      if u.locked_until > 0 and get_remaining(u) >= 1 then
        lift_lockout(op, u)
        changed = true
      end
    end
    return changed
  end

  local function credit(u, n)
    if u.expires_at == 0 then return false end
    local units = min(n, u.used)
    if u.algorithm == TOKEN_BUCKET then
      return_tokens(u, units)
      return true
    elseif u.algorithm == SLIDING_LOG then
      while units > 0 and u.log ~= '' do units = units - subtract_from_entry(u, #u.log - LOG_ENTRY_SIZE + 1, units) end
    else
      u.used, u.extra = u.used - units, u.extra - min(n - units, u.extra)
    end
    update_expiry(u)
    return true
  end

  -- Runs, once, an operation that does not check the limit. Returns whether the state changed.
  function mutations.run_op(op)
    local kind, n = op.kind, op.n
    if kind == REFUND then
      return refund(op)
    elseif kind == CREDIT then
      local changed = false
      for i = 1, #op do changed = credit(op[i], n) or changed end
      return changed
    elseif kind == BLOCK then
      write_tombstone(op, TOMBSTONE_BLOCK, n > 0 and max(blocked_until, now + n) or now + MAX_DURATION)
      blocked_until = n > 0 and now + n or 0
    elseif kind == PAUSE then
      blocked_until = max(blocked_until, now + n)
    elseif kind == CHARGE then
      for i = 1, #op do add(op[i], n) end
    elseif kind == RENEW then
      release_permits(op[1], op.args.holder)
      add(op[1], n, op.args.holder)
    end
    return true
  end

  return mutations
end
