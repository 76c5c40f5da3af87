#!lua
-- Quotas: the change of state in package algo, made atomic. docs/storage.md has the format.
--
-- Each ARGV is one operation with its rules, and applies to the next few KEYS, `times` times to each.
-- The reply is the clock, then for each key the value that was found ('' for none, 0 if unreadable).
-- Go works out every answer from those.

local SPEND, TAKE, PEEK, RESET, BLOCK, PAUSE, REFUND, CHARGE = 0, 1, 2, 3, 4, 5, 6, 7
local FIXED_WINDOW, SLIDING_WINDOW, SLIDING_LOG, TOKEN_BUCKET = 0, 1, 2, 3
local MAX_USED, MAX_DURATION = 1e14, 366 * 86400000

local VERSION = 1
local HEADER, HEADER_SIZE = '>BBI4I6I6', 18
local USAGE, USAGE_SIZE = '>BI6I6I6I6I6I6I6', 43
local HEADER_TO_USAGE = '>BBI4I6I6c0BI6I6I6I6I6I6I6c0' -- a header, any bytes, a usage and its log
local ENTRY, ENTRY_SIZE = '>I6I6', 12

local spread = unpack
local call, pack, unpack, sub = redis.call, struct.pack, struct.unpack, string.sub

local time = call('TIME')
local clock = time[1] * 1000 + (time[2] - time[2] % 1000) / 1000
local now -- the clock, or the key's last write if the clock has stepped back

-- Divides a * b + add by c, where b < 2^44 and c, add < 2^41. The remainder is exact, and so is a quotient below 2^53.
local function mul_add_div(a, b, add, c)
  local q, t = 0, a * b
  if t >= 2 ^ 52 then
    -- Long multiplication, 11 bits of b at a time.
    local low = a % c
    local high = (a - low) / c
    t = 0
    for shift = 33, 0, -11 do
      local digit = math.floor(b / 2 ^ shift) % 2048
      t = t * 2048 + low * digit
      q, t = q * 2048 + high * digit + (t - t % c) / c, t % c
    end
  end
  t = t + add
  local remainder = t % c
  return q + (t - remainder) / c, remainder
end

-- Below, `u` is a rule together with its usage for the current key. The steps are those of algo.Usage.

local function clear(u)
  u.till, u.start, u.refilled, u.used, u.extra, u.log = 0, 0, 0, 0, 0, ''
end

local function advance(u)
  local algorithm = u.algorithm
  if now >= u.till then
    clear(u)
  elseif algorithm == TOKEN_BUCKET then
    local tokens, carry = mul_add_div(u.limit, now - u.refilled, u.extra, u.window)
    local used = u.used - tokens
    u.refilled, u.used, u.extra = now, used, carry
    if used <= 0 then clear(u) end
  elseif algorithm == SLIDING_WINDOW then
    if now >= u.start + u.window then u.start, u.used, u.extra = u.start + u.window, 0, u.used end
  elseif algorithm == SLIDING_LOG then
    local log, first = u.log, 1
    while first <= #log do
      local at, n = unpack(ENTRY, log, first)
      if now < at + u.window then break end
      u.used, first = u.used - n, first + ENTRY_SIZE
    end
    if first > 1 then u.log = sub(log, first) end
  end
  if now >= u.till and now >= u.locked then u.locked = 0 end
end

local function room(u)
  if u.algorithm ~= SLIDING_WINDOW or u.extra == 0 then return u.capacity - u.used end
  return u.capacity - u.used - mul_add_div(u.extra, u.start + u.window - now, u.window - 1, u.window)
end

local function set_till(u)
  local algorithm, window, used = u.algorithm, u.window, u.used
  if algorithm == SLIDING_WINDOW and (used > 0 or u.extra > 0) then
    u.till = u.start + (used > 0 and 2 * window or window)
  elseif used <= 0 or (algorithm == SLIDING_LOG and u.log == '') then
    clear(u)
  elseif algorithm == TOKEN_BUCKET then
    local limit = u.limit
    local refill = mul_add_div(used - 1, window, window - u.extra + limit - 1, limit)
    u.till = u.refilled + (refill < MAX_DURATION and refill or MAX_DURATION)
  elseif algorithm == FIXED_WINDOW then
    u.till = u.start + window
  else
    u.till = unpack(ENTRY, u.log, #u.log - ENTRY_SIZE + 1) + window
  end
end

local function add(u, n)
  local algorithm, used = u.algorithm, u.used
  if n > MAX_USED - used then n = MAX_USED - used end
  u.used = used + n
  if algorithm == SLIDING_LOG then
    local log = u.log
    if log ~= '' then
      local at, last = unpack(ENTRY, log, #log - ENTRY_SIZE + 1)
      if at == now then log, n = sub(log, 1, -ENTRY_SIZE - 1), n + last end
    end
    if n > 0 then u.log = log .. pack(ENTRY, now, n) end
  elseif u.till == 0 then
    u.start = algorithm == SLIDING_WINDOW and now - now % u.window or now
    u.refilled = algorithm == TOKEN_BUCKET and now or 0
  end
  set_till(u)
end

local function refund(u, n, times, charged)
  if u.algorithm == TOKEN_BUCKET then -- only tokens that have not refilled yet
    local refilled = mul_add_div(u.limit, math.max(now - charged, 0), math.max(u.window - 1 - u.extra, 0), u.window)
    n = math.min(n, math.max(u.missing - refilled, 0))
  end
  n = n * times

  local given = 0
  if u.algorithm == SLIDING_LOG then
    local log = u.log
    for first = #log - ENTRY_SIZE + 1, 1, -ENTRY_SIZE do
      local at, held = unpack(ENTRY, log, first)
      if at == charged then
        given = math.min(n, held)
        local rest = given < held and pack(ENTRY, at, held - given) or ''
        u.used, u.log = u.used - given, sub(log, 1, first - 1) .. rest .. sub(log, first + ENTRY_SIZE)
      end
      if at <= charged then break end
    end
  elseif charged >= u.start then
    given = math.min(n, u.used)
    u.used = u.used - given
  elseif u.algorithm == SLIDING_WINDOW and charged >= u.start - u.window then
    given = math.min(n, u.extra)
    u.extra = u.extra - given
  end
  if given > 0 then set_till(u) end
  local lifted = u.locked > 0 and room(u) >= 1
  if lifted then u.locked = 0 end
  return given > 0 or lifted
end

-- The current key, apart from its rules' usage.
local id, denying, blocked
local others, others_expire -- live usage of rules that this caller does not hold, as stored

-- Reads a stored value into the variables above and into rules. Returns false if it is unreadable.
local function load(value, rules, new_id)
  for i = 1, #rules do
    local u = rules[i]
    u.till, u.locked = 0, 0
  end
  id, denying, blocked, now, others, others_expire = new_id, 0, 0, clock, '', 0

  local size = #value
  if size > 0 then
    if size < HEADER_SIZE then return false end
    local version, was_denying, was_id, written, was_blocked, first = unpack(HEADER, value)
    if version ~= VERSION then return false end
    if written > now then now = written end

    local live = now < was_blocked
    while first <= size do
      if first + USAGE_SIZE - 1 > size then return false end
      local algorithm, window, till, locked, start, refilled, used, extra, after = unpack(USAGE, value, first)
      local log = ''
      if algorithm == SLIDING_LOG then
        local log_first = after
        after, extra = after + extra * ENTRY_SIZE, 0
        if after - 1 > size then return false end
        log = sub(value, log_first, after - 1)
      end

      local expires = till > locked and till or locked
      if now < expires then
        local u = rules.by_identity[window * 256 + algorithm]
        if u then
          u.till, u.locked, u.start, u.refilled, u.used, u.extra, u.log = till, locked, start, refilled, used, extra, log
        else
          others, others_expire = others .. sub(value, first, after - 1), math.max(others_expire, expires)
        end
        live = true
      end
      first = after
    end
    if live then id, denying, blocked = was_id, was_denying, was_blocked end
  end

  for i = 1, #rules do advance(rules[i]) end
  return true
end

local function save(key, rules)
  local value
  local expires = blocked > others_expire and blocked or others_expire
  for i = 1, #rules do
    local u = rules[i]
    local till, locked = u.till, u.locked
    local ends = till > locked and till or locked
    if now < ends then
      local algorithm, log = u.algorithm, u.log
      local extra = algorithm == SLIDING_LOG and #log / ENTRY_SIZE or u.extra
      if value then
        value = value .. pack(USAGE, algorithm, u.window, till, locked, u.start, u.refilled, u.used, extra) .. log
      else -- most values are made whole here, since each string costs the server an allocation
        value = pack(HEADER_TO_USAGE, VERSION, denying, id, now, blocked, others,
          algorithm, u.window, till, locked, u.start, u.refilled, u.used, extra, log)
      end
      if ends > expires then expires = ends end
    end
  end
  if now >= expires then return call('DEL', key) end
  call('SET', key, value or pack(HEADER, VERSION, denying, id, now, blocked) .. others, 'PXAT', expires)
end

-- Decides `times` attempts of cost n: some pass, then the rest are denied. Returns whether anything changed.
local function attempt(rules, kind, n, times)
  local passed, locked = now < blocked and 0 or times, false
  for i = 1, #rules do
    local u = rules[i]
    local free = room(u)
    if u.lockout > 0 and now < u.locked then locked, passed = true, 0 end
    if free < passed * n then passed = free < n and 0 or (free - free % n) / n end
  end

  local changed = passed > 0
  if changed then
    for i = 1, #rules do
      local u = rules[i]
      add(u, passed * n)
      if now >= u.locked then u.locked = 0 end
    end
    denying = 0
  end
  if passed < times and kind == SPEND then
    if denying == 0 then denying, changed = 1, true end
    for i = 1, #rules do
      local u = rules[i]
      if not locked and u.lockout > 0 and u.locked == 0 and room(u) < n then u.locked, changed = now + u.lockout, true end
    end
  end
  return changed
end

local function read_rules(arg, first, kind)
  local rules = { by_identity = {} }
  while first <= #arg do
    local u = { till = 0, locked = 0, start = 0, refilled = 0, used = 0, extra = 0, log = '' }
    u.algorithm, u.window, u.limit, u.capacity, u.lockout, first = unpack('>Bdddd', arg, first)
    if kind == REFUND then u.missing, first = unpack('>d', arg, first) end
    rules[#rules + 1], rules.by_identity[u.window * 256 + u.algorithm] = u, u
  end
  return rules
end

local KEYS = KEYS
local reply, last = { clock, spread(KEYS) }, 0 -- with its size from the start

for a = 1, #ARGV do
  local keys, times, kind, new_id, n, charged_id, charged_at, rest = unpack('>HHBI4dI4d', ARGV[a])
  local rules = read_rules(ARGV[a], rest, kind)
  local first = last + 1
  last = last + keys

  -- The keys of one operation differ, so all can be read at once.
  local values = call('MGET', spread(KEYS, first, last))
  for k = first, last do
    local key, found = KEYS[k], values[k - first + 1]
    -- MGET takes a key of another type for an absent one.
    local refused = not found and call('EXISTS', key) == 1
    found = found or ''
    reply[k + 1] = found

    local changed = true
    if refused or not load(found, rules, new_id) then
      -- A reset is the way to be rid of such a value.
      if kind == RESET then call('DEL', key) end
      reply[k + 1], changed = kind == RESET and '' or 0, false
    elseif kind <= TAKE then
      -- A key that has lost its expiry gets it back, even from a denial.
      changed = attempt(rules, kind, n, times)
      if not changed and call('PTTL', key) == -1 then changed = true end
    elseif kind == PEEK then
      changed = false
    elseif kind == RESET then
      id, denying, others, others_expire = new_id, 0, '', 0
      for i = 1, #rules do rules[i].till, rules[i].locked = 0, 0 end
    elseif kind == BLOCK then
      blocked = n > 0 and now + n or 0
    elseif kind == PAUSE then
      blocked = math.max(blocked, now + n)
    elseif kind == CHARGE then
      for i = 1, #rules do add(rules[i], n * times) end
    elseif kind == REFUND then
      changed = false
      for i = 1, #rules do
        changed = (charged_id == id and refund(rules[i], n, times, charged_at)) or changed
      end
    end

    if changed then save(key, rules) end
  end
end

return reply
