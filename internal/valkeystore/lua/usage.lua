-- Quota script, part 1 of 5: the usage of one rule. These functions mirror the methods of algo.Usage.

local CONSUME, ACQUIRE, PEEK, RESET, BLOCK, PAUSE, REFUND, CHARGE = 0, 1, 2, 3, 4, 5, 6, 7
local CREDIT, RENEW, CONSUME_UP_TO, PREFETCH, INSPECT = 8, 9, 10, 11, 12
local FIXED_WINDOW, SLIDING_WINDOW, SLIDING_LOG, TOKEN_BUCKET, CALENDAR, CONCURRENCY = 0, 1, 2, 3, 4, 5
local MAX_USED, MAX_DURATION = 1e14, 366 * 86400000
local LOG_ENTRY, LOG_ENTRY_SIZE = '>I6I6', 12 -- timestamp, units
local PERMIT_ENTRY, PERMIT_ENTRY_SIZE = '>I6I6I6', 18 -- expiry time, permit count, holder ID

local unpack_list = unpack
local call, pack, unpack, sub = redis.call, struct.pack, struct.unpack, string.sub

local time = call('TIME')
local clock = time[1] * 1000 + (time[2] - time[2] % 1000) / 1000
local now -- the clock, or the time of the key's last write if that is up to MAX_LAG later

-- Divides a * b + add by c, where b < 2^44 and c, add < 2^41. The remainder is exact, and so is a quotient below 2^53.
local function mul_add_div(a, b, add, c)
  local quotient, dividend = 0, a * b
  if dividend >= 2 ^ 52 then
    -- Long multiplication, 11 bits of b at a time.
    local low = a % c
    local high = (a - low) / c
    dividend = 0
    for shift = 33, 0, -11 do
      local digit = math.floor(b / 2 ^ shift) % 2048
      dividend = dividend * 2048 + low * digit
      quotient, dividend = quotient * 2048 + high * digit + (dividend - dividend % c) / c, dividend % c
    end
  end
  dividend = dividend + add
  local remainder = dividend % c
  return quotient + (dividend - remainder) / c, remainder
end

-- In all parts, `u` is a table with the fields of a rule (algo.Rule) and of its usage for the current key (algo.Usage).

local function clear(u)
  u.expires_at, u.start, u.refilled, u.used, u.extra, u.log = 0, 0, 0, 0, 0, ''
end

-- Updates u for the time elapsed until now.
local function advance(u)
  local algorithm = u.algorithm
  if now >= u.expires_at then
    clear(u)
  elseif algorithm == TOKEN_BUCKET then
    local tokens, carry = mul_add_div(u.limit, now - u.refilled, u.extra, u.window)
    local used = u.used - tokens
    u.refilled, u.used, u.extra = now, used, carry
    if used <= 0 then clear(u) end
  elseif algorithm == SLIDING_WINDOW then
    if now >= u.start + u.window then u.start, u.used, u.extra = u.start + u.window, 0, u.used end
  elseif u.entry_size > 0 then
    local log, pos = u.log, 1
    while pos <= #log do
      local at, n = unpack(LOG_ENTRY, log, pos)
      if now < at + u.window then break end
      u.used, pos = u.used - n, pos + u.entry_size
    end
    if pos > 1 then u.log = sub(log, pos) end
  end
  if now >= u.expires_at and now >= u.locked_until then u.locked_until = 0 end
end

-- Returns the rule's unused capacity, which is negative if the key is in debt.
local function get_remaining(u)
  if u.algorithm ~= SLIDING_WINDOW or u.extra == 0 then return u.capacity - u.used end
  return u.capacity - u.used - mul_add_div(u.extra, u.start + u.window - now, u.window - 1, u.window)
end

-- Recomputes u.expires_at after a change.
local function update_expiry(u)
  local algorithm, window, used = u.algorithm, u.window, u.used
  if algorithm == SLIDING_WINDOW and (used > 0 or u.extra > 0) then
    u.expires_at = u.start + (used > 0 and 2 * window or window)
  elseif used <= 0 or (u.entry_size > 0 and u.log == '') then
    clear(u)
  elseif algorithm == TOKEN_BUCKET then
    local limit = u.limit
    local refill_time = mul_add_div(used - 1, window, window - u.extra + limit - 1, limit)
    u.expires_at = u.refilled + (refill_time < MAX_DURATION and refill_time or MAX_DURATION)
  elseif algorithm == FIXED_WINDOW then
    u.expires_at = u.start + window
  elseif algorithm ~= CALENDAR then
    u.expires_at = unpack(LOG_ENTRY, u.log, #u.log - u.entry_size + 1) + window
  end
end

-- Adds n units. Only a concurrency rule uses holder.
local function add(u, n, holder)
  local algorithm, used = u.algorithm, u.used
  if n > MAX_USED - used then n = MAX_USED - used end
  u.used = used + n
  if algorithm == SLIDING_LOG then
    local log = u.log
    if log ~= '' then
      local at, last_n = unpack(LOG_ENTRY, log, #log - LOG_ENTRY_SIZE + 1)
      if at == now then log, n = sub(log, 1, -LOG_ENTRY_SIZE - 1), n + last_n end
    end
    if n > 0 then u.log = log .. pack(LOG_ENTRY, now, n) end
  elseif algorithm == CONCURRENCY then
    local log, offset, lease_end = u.log, #u.log, now + u.lease
    while offset > 0 and unpack(LOG_ENTRY, log, offset - PERMIT_ENTRY_SIZE + 1) > lease_end do
      offset = offset - PERMIT_ENTRY_SIZE
    end
    u.log = sub(log, 1, offset) .. pack(PERMIT_ENTRY, lease_end, n, holder) .. sub(log, offset + 1)
  elseif u.expires_at == 0 then
    u.start = algorithm == SLIDING_WINDOW and now - now % u.window or now
    u.refilled = algorithm == TOKEN_BUCKET and now or 0
    if algorithm == CALENDAR then u.expires_at = now < u.period_end and u.period_end or u.last_period_end end
  end
  update_expiry(u)
end
