-- Quota script, part 3 of 5: decoding and storing a key's state. docs/storage.md describes the format.

local HEADER, HEADER_SIZE = '>BBI4I6I6', 18
local RECORD, RECORD_SIZE = '>BI6I6I6I6I6I6I6', 43
local HEADER_AND_RECORD = '>BBI4I6I6c0BI6I6I6I6I6I6I6c0' -- a header, encoded records, one more record, and its entries
local TOMBSTONE_KIND, PRIORITY_KIND, REFUND_TOTAL_KIND, LOCKOUT_BACKOFF_KIND = 128, 129, 130, 144 -- algo.MetadataKind
local MAX_LAG = 1000

-- The state of the current key, except for the usage of the operation's rules.
local state_id, denying, blocked_until
local metadata -- nil, or a list of records: { three values, kind, window, expires_at }
local other_usage, other_expires_at, other_version -- encoded, unexpired usage that matches none of the operation's rules
local last_lockout_end -- the latest end time of a lockout, under any rule
local shifted -- the clock has moved backward, and the key's timestamps were shifted

local function find_rule(op, algorithm, window)
  for i = 1, #op do
    if op[i].window == window and op[i].algorithm == algorithm then return op[i] end
  end
end

-- Returns value with offset subtracted from its timestamps, or nil if it is malformed.
local function shift_timestamps(value, offset, new_id)
  local function shift(t) return t > offset and t - offset or 0 end
  local version, stored_denying, _, written, stored_blocked_until, pos = unpack(HEADER, value)
  local parts = { pack(HEADER, version, stored_denying, new_id, shift(written), shift(stored_blocked_until)) }
  while pos <= #value do
    if pos + RECORD_SIZE - 1 > #value then return nil end
    local kind, window, expires_at, locked_until, start, refilled, used, extra, entry_pos = unpack(RECORD, value, pos)
    if kind < TOMBSTONE_KIND then locked_until = shift(locked_until) end
    if kind <= TOMBSTONE_KIND then start = shift(start) end -- both values of a tombstone are timestamps
    if kind <= PRIORITY_KIND then refilled = shift(refilled) end -- as is the second value of a waiter priority
    parts[#parts + 1] = pack(RECORD, kind, window, kind == CALENDAR and expires_at or shift(expires_at),
      locked_until, start, refilled, used, extra)
    local entry_size = kind == SLIDING_LOG and LOG_ENTRY_SIZE or kind == CONCURRENCY and PERMIT_ENTRY_SIZE or 0
    pos = entry_pos + extra * entry_size
    if pos - 1 > #value then return nil end
    while entry_pos < pos do
      parts[#parts + 1] = pack('>I6', shift(unpack('>I6', value, entry_pos))) ..
        sub(value, entry_pos + 6, entry_pos + entry_size - 1)
      entry_pos = entry_pos + entry_size
    end
  end
  return table.concat(parts)
end

-- Decodes a stored value into the variables above and into the rules of op. Returns false if it is malformed.
local function decode_state(value, op)
  for i = 1, #op do
    local u = op[i]
    u.expires_at, u.locked_until = 0, 0
  end
  state_id, denying, blocked_until, metadata, now, shifted = op.new_id, 0, 0, nil, clock, false
  other_usage, other_expires_at, other_version, last_lockout_end = '', 0, 1, 0

  local size = #value
  if size > 0 then
    if size < HEADER_SIZE then return false end
    local version, stored_denying, stored_id, written, stored_blocked_until, pos = unpack(HEADER, value)
    if version ~= 1 and version ~= 2 then return false end
    if written > clock + MAX_LAG then
      value = shift_timestamps(value, written - clock, op.new_id)
      local valid = value and decode_state(value, op)
      shifted = true
      return valid
    end
    if written > now then now = written end

    local live = now < stored_blocked_until
    while pos <= size do
      if pos + RECORD_SIZE - 1 > size then return false end
      local kind, window, expires_at, locked_until, start, refilled, used, extra, next_pos = unpack(RECORD, value, pos)
      local log = ''
      if kind == SLIDING_LOG or kind == CONCURRENCY then
        local log_pos = next_pos
        next_pos, extra = next_pos + extra * (kind == SLIDING_LOG and LOG_ENTRY_SIZE or PERMIT_ENTRY_SIZE), 0
        if next_pos - 1 > size or (kind == CONCURRENCY and version == 1) then return false end
        log = sub(value, log_pos, next_pos - 1)
      end

      if kind >= TOMBSTONE_KIND then locked_until = 0 end
      local record_expires_at = expires_at > locked_until and expires_at or locked_until
      if now < record_expires_at then
        local u = find_rule(op, kind, window)
        if u then
          u.expires_at, u.locked_until, u.start, u.refilled, u.used, u.extra, u.log =
            expires_at, locked_until, start, refilled, used, extra, log
        elseif kind >= TOMBSTONE_KIND then
          metadata = metadata or {}
          metadata[#metadata + 1] = { start, refilled, used, kind = kind, window = window, expires_at = expires_at }
        else
          other_usage, other_expires_at =
            other_usage .. sub(value, pos, next_pos - 1), math.max(other_expires_at, record_expires_at)
          if kind == CONCURRENCY then other_version = 2 end
        end
        if locked_until > last_lockout_end then last_lockout_end = locked_until end
        live = true
      end
      pos = next_pos
    end
    if live then state_id, denying, blocked_until = stored_id, stored_denying, stored_blocked_until end
  end

  for i = 1, #op do advance(op[i]) end
  return true
end

-- Writes the current state to key. Returns false, with nothing written, if reject_on_oom is set and the server is out
-- of memory.
--
-- A server that is out of memory rejects SET, but only until the script has made a write that allocates nothing, such
-- as PEXPIRE. The script uses that to keep updating existing keys, so it must reject new keys itself.
local function save_state(key, op, reject_on_oom)
  local value, version = nil, other_version
  local key_expires_at = blocked_until > other_expires_at and blocked_until or other_expires_at
  for i = 1, #op do
    local u = op[i]
    local expires_at, locked_until = u.expires_at, u.locked_until
    local record_expires_at = expires_at > locked_until and expires_at or locked_until
    if now < record_expires_at then
      local algorithm, log = u.algorithm, u.log
      local extra = u.entry_size > 0 and #log / u.entry_size or u.extra
      if value then
        value = value .. pack(RECORD, algorithm, u.window, expires_at, locked_until, u.start, u.refilled, u.used, extra) .. log
      else -- one pack call builds most values, because each intermediate string costs an allocation
        value = pack(HEADER_AND_RECORD, algorithm == CONCURRENCY and 2 or version, denying, state_id, now, blocked_until,
          other_usage, algorithm, u.window, expires_at, locked_until, u.start, u.refilled, u.used, extra, log)
      end
      if record_expires_at > key_expires_at then key_expires_at = record_expires_at end
    end
  end
  value = value or pack(HEADER, version, denying, state_id, now, blocked_until) .. other_usage

  for i = 1, metadata and #metadata or 0 do
    local record = metadata[i]
    local bucket = record.kind == REFUND_TOTAL_KIND and now < record.expires_at and find_rule(op, TOKEN_BUCKET, record.window)
    local expires_at = bucket and bucket.expires_at or record.expires_at
    if now < expires_at then
      value = value .. pack(RECORD, record.kind, record.window, expires_at, 0, record[1], record[2], record[3], 0)
      if expires_at > key_expires_at then key_expires_at = expires_at end
    end
  end

  if now >= key_expires_at then return call('DEL', key) end
  if out_of_memory and reject_on_oom then return false end
  local err = redis.pcall('SET', key, value, 'PXAT', key_expires_at).err
  if not err then return true end
  if string.find(err, 'OOM') then
    out_of_memory = true
    if reject_on_oom then return false end
    call('PEXPIRE', key, key_expires_at - clock)
  end
  return call('SET', key, value, 'PXAT', key_expires_at) -- raises any error other than OOM
end
