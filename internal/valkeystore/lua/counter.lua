-- Counter script: a fixed window is one integer key.
--
-- Each ARGV is one operation. It applies to the next `key_count` KEYS, `times` times to each.
-- The reply packs the previous count of each key (0 if absent), followed by the PTTL of each key.
-- The Go code computes every result from those.

local CONSUME, ACQUIRE, RESET = 0, 1, 3
local MISSING_TTL, INVALID_VALUE, OUT_OF_MEMORY = -1, -2, -3 -- status codes, returned instead of a count
local MAX_COUNT = 2 ^ 52 -- so that counts are exact in a double

local call, pcall, type, KEYS = redis.call, redis.pcall, type, KEYS

-- The fast path handles one CONSUME on one key, as sent by an unbatched call and by most calls on Cluster. It saves a
-- seventh of the server's CPU time. The Go code selects it with a second argument, which is the key's TTL and not an
-- operation. If INCR returns an error or a count out of range, or the key has no TTL, the loop below uses `incr_result`
-- instead of its own INCR, so that the attempt is counted once.
local incr_result = #KEYS == 1 and ARGV[2] and pcall('INCR', KEYS[1])
if incr_result == 1 then
  call('PEXPIRE', KEYS[1], ARGV[2])
  return struct.pack('<dd', 0, 0)
elseif type(incr_result) == 'number' and incr_result > 1 and incr_result <= MAX_COUNT then
  local pttl = call('PTTL', KEYS[1])
  if pttl >= 0 then return struct.pack('<dd', incr_result - 1, pttl) end
end

local reply, total_keys, last = { 0, unpack(KEYS) }, #KEYS, 0 -- reply is preallocated, because growing a table is slow

-- A server that is out of memory rejects INCR, but only until the script has made a write that allocates nothing, such
-- as PEXPIRE. The script uses that to keep counting existing keys, so it must reject new keys itself.
local out_of_memory = false

for i = 1, incr_result and 1 or #ARGV do
  local key_count, times, kind, fail_on_missing_ttl, limit, ttl = struct.unpack('>HHBBdd', ARGV[i])
  local first = last + 1
  last = last + key_count

  -- The keys of one operation are distinct, so it can run in two passes. The server is faster when a command repeats.
  local increment_first = kind == CONSUME and not out_of_memory
  for k = first, last do
    local value = 0
    if increment_first then
      value = incr_result or times == 1 and pcall('INCR', KEYS[k]) or pcall('INCRBY', KEYS[k], times)
      if value == times then call('PEXPIRE', KEYS[k], ttl) end
    elseif kind == RESET then
      call('DEL', KEYS[k])
    else
      value = pcall('GET', KEYS[k]) or 0
    end
    reply[k] = value
  end

  for k = first, last do
    local value, pttl = reply[k], 0
    local increment = kind <= ACQUIRE and times or 0 -- the part of the increment that is not yet applied
    if type(value) ~= 'number' then
      if type(value) == 'table' and string.find(value.err, 'OOM') then
        out_of_memory, value = true, pcall('GET', KEYS[k]) or '0'
      end
      if type(value) == 'string' then
        -- Accept only what INCRBY accepts, because an error from the INCRBY below would fail the whole batch.
        value = value == '0' and 0 or tonumber(string.match(value, '^[1-9]%d*$') or INVALID_VALUE)
      elseif string.find(value.err, 'WRONGTYPE') or string.find(value.err, 'integer') or string.find(value.err, 'overflow') then
        value = INVALID_VALUE
      else
        return value -- an error that is not about the key's value fails the whole script call
      end
    elseif increment_first then
      value, increment = value - times, 0
    end

    if value < 0 or value > MAX_COUNT then
      value, increment = INVALID_VALUE, 0
    elseif value > 0 then
      pttl = call('PTTL', KEYS[k])
      if pttl == -1 then
        value = MISSING_TTL
        if kind <= ACQUIRE then
          call('DEL', KEYS[k])
          increment = times - fail_on_missing_ttl -- if that flag is 1, the first call fails and is not counted
        end
      end
    end

    if increment > 0 and kind == ACQUIRE then increment = math.min(increment, limit - math.max(value, 0)) end
    if increment > 0 then
      local count = not (out_of_memory and value == 0) and pcall('INCRBY', KEYS[k], increment)
      if type(count) == 'table' and not string.find(count.err, 'OOM') then return count end
      if count == increment then
        call('PEXPIRE', KEYS[k], ttl)
      elseif type(count) ~= 'number' and value == 0 then
        out_of_memory, value = true, OUT_OF_MEMORY
      elseif type(count) ~= 'number' then
        out_of_memory = true
        call('PEXPIRE', KEYS[k], math.max(pttl, 1))
        call('INCRBY', KEYS[k], increment)
      end
    end
    reply[k], reply[total_keys + k] = value, pttl
  end
end

return struct.pack(string.rep('<dd', total_keys), unpack(reply))
