-- Quota script, part 2 of 5: argument decoding, and the fast path, which completes most script calls.
--
-- Each ARGV is one operation with its rules. It applies to the next `key_count` KEYS, `times` times to each.
-- The reply is the clock, followed by each key's previous value ('' if absent), from which the Go code computes every
-- result. Part 5 may reply with a status code instead of a value.

local KEYS, pcall = KEYS, redis.pcall
local reply = { clock, unpack_list(KEYS) } -- preallocated to its final size
local arg_index, key_offset = 1, 0 -- the next operation, and the number of KEYS that precede its keys
local out_of_memory = false -- the server has rejected a write with OOM

-- Decodes one ARGV into a table whose array part holds the rules, and whose named fields mirror algo.Op.
-- tx_size is the number of operations in the transaction that this one starts, or 0.
local function decode_op(arg)
  local key_count, times, kind, tx_size, shadow, write_tombstone, rule_count, new_id, n, pos = unpack('>HHBBBBBI4d', arg)
  local op = {
    false, -- preallocates the first rule, because growing a table is slow
    key_count = key_count, times = times, kind = kind, tx_size = tx_size, shadow = shadow == 1,
    write_tombstone = write_tombstone == 1, new_id = new_id, n = n,
    fast_path = false, is_attempt = kind <= ACQUIRE or kind == CONSUME_UP_TO or kind == PREFETCH,
    args = false, has_calendar = false,
  }
  for i = 1, rule_count do
    local algorithm, window, limit, capacity, lockout, max_lockout, next_pos = unpack('>Bddddd', arg, pos)
    local u = {
      algorithm = algorithm, window = window, limit = limit, capacity = capacity, lockout = lockout, max_lockout = max_lockout,
      entry_size = algorithm == SLIDING_LOG and LOG_ENTRY_SIZE or algorithm == CONCURRENCY and PERMIT_ENTRY_SIZE or 0,
      expires_at = 0, locked_until = 0, start = 0, refilled = 0, used = 0, extra = 0, log = '',
    }
    if algorithm == CALENDAR then
      op.has_calendar, u.period_start, u.period_end, u.last_period_end, next_pos = true, unpack('>ddd', arg, next_pos)
    elseif algorithm == CONCURRENCY then
      u.lease, next_pos = unpack('>d', arg, next_pos)
    end
    op[i], pos = u, next_pos
  end
  if pos <= #arg then
    local args, lockout, block = {}, {}, {}
    args.receipt_id, args.charged_at, args.charged, args.holder, args.waiter, args.waited, args.lockout_rule_index,
      lockout.length, lockout.age, lockout.left, lockout.seen, lockout.expires_at,
      block.age, block.left, block.seen, block.expires_at, pos = unpack('>dddddddddddddddd', arg, pos)
    for i = 1, #op do op[i].receipt_level, pos = unpack('>d', arg, pos) end
    op.args, args.cached_lockout, args.cached_block = args, lockout, block
  end
  op.fast_path = kind <= ACQUIRE and rule_count == 1 and op[1].entry_size == 0 and not op.args
  return op
end

local SINGLE_RECORD_VALUE, SINGLE_RECORD_VALUE_SIZE = '>BBI4I6I6BI6I6I6I6I6I6I6', 61 -- a header and one record

-- The fast path, which saves about a fifth of the server's CPU time. It handles attempts that are all allowed under a
-- single window or token bucket rule, on a key that stores nothing else. Returns the new value, which must expire at
-- op[1].expires_at, or nil if the operation needs the slow path.
local function apply_fast_path(key, value, op)
  local u, state_id = op[1], op.new_id
  now = clock
  if not value then
    if op.has_calendar or call('EXISTS', key) == 1 then return nil end
    clear(u)
  elseif #value == SINGLE_RECORD_VALUE_SIZE then
    local version, _, stored_id, written, blocked_until,
      algorithm, window, expires_at, locked_until, start, refilled, used, extra = unpack(SINGLE_RECORD_VALUE, value)
    local matches_rule = version == 1 and algorithm == u.algorithm and window == u.window
    if not matches_rule or blocked_until + locked_until > 0 or written > now or now >= expires_at then return nil end
    state_id, u.expires_at, u.start, u.refilled, u.used, u.extra = stored_id, expires_at, start, refilled, used, extra
    advance(u)
  else
    return nil
  end
  local n = op.n * op.times
  if get_remaining(u) < n then return nil end
  add(u, n)
  return pack(SINGLE_RECORD_VALUE, 1, 0, state_id, now, 0,
    u.algorithm, u.window, u.expires_at, 0, u.start, u.refilled, u.used, u.extra)
end

-- Runs a transaction on the fast path, and returns whether it could. The server can reject only a script's first SET.
local function run_fast_path_transaction(ops, values)
  local new_values = {}
  for i = 1, #ops do
    new_values[i] = ops[i].fast_path and not out_of_memory and apply_fast_path(KEYS[key_offset + i], values[i], ops[i])
    if not new_values[i] then return false end
  end
  for i = 1, #ops do
    if (i == 1 and pcall or call)('SET', KEYS[key_offset + i], new_values[i], 'PXAT', ops[i][1].expires_at).err then
      return false
    end
    reply[1 + key_offset + i] = values[i] or ''
  end
  return true
end

-- Runs operations on the fast path until one needs the slow path. Returns a list of that operation, or of its whole
-- transaction, and the values of their keys. Outside a transaction, the reply is false for each key that is pending.
local function run_fast_path()
  while arg_index <= #ARGV do
    local op = decode_op(ARGV[arg_index])
    local ops, completed = { op }, true
    -- The keys of one operation or transaction are distinct, so one MGET can read them all.
    local values = call('MGET', unpack_list(KEYS, key_offset + 1, key_offset + (op.tx_size > 0 and op.tx_size or op.key_count)))
    if op.tx_size > 0 then
      for i = 2, op.tx_size do ops[i] = decode_op(ARGV[arg_index + i - 1]) end
      completed = run_fast_path_transaction(ops, values)
    else
      for i = 1, op.key_count do
        local key, value = KEYS[key_offset + i], values[i]
        local new_value = op.fast_path and not out_of_memory and apply_fast_path(key, value, op)
        local stored = new_value and not pcall('SET', key, new_value, 'PXAT', op[1].expires_at).err
        reply[1 + key_offset + i], completed = stored and (value or '') or false, completed and stored
      end
    end
    if not completed then return ops, values end
    arg_index, key_offset = arg_index + #ops, key_offset + #values
  end
end

-- The server allocates every closure on each script call. Returning here, before it allocates those of parts 3 to 5,
-- saves an eighth of its CPU time for an unbatched call. Otherwise part 5 continues with the pending operations.
local pending_ops, pending_values = run_fast_path()
if not pending_ops then return reply end
