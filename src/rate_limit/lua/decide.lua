-- Decides a batch of requests in order, each all or nothing, and then writes each key that changed.
-- KEYS:    For each rule of each request: its counter, then its block and its rate if it has them.
--          After the rules of a settlement, its receipt.
-- ARGV: 1  The rules, each packed as '<c1ddddBB': the algorithm's letter, the capacity, the window,
--          the nanoseconds in which a bucket gains a unit or the end of a calendar's period, the
--          block period or 0, and whether it has a block and a rate.
-- ARGV: 2  The requests, each packed as '<c1dH': the operation, its parameter and its number of
--          rules; then as '<Hd' for each rule its index in ARGV[1], from 0, and the units.
--            c  check: the parameter is the number of identical requests
--            p  peek
--            w  book a turn, and start no block: the parameter is the longest wait
--            u  give a turn back: the parameter is its time
--            r  refund: the parameter is when the units were taken, or 0 for now
--            R  settle below the estimate, and O above it: the parameter is when that was taken
--            l  lease up to that many units: the parameter is for how long
--            b  block: the parameter is for how long
--          A receipt holds the units still to be settled, so that a repeated call counts nothing twice.
-- ARGV: 3  Packed as '<ddd': the latest time that the caller has seen, the time that it expects, and
--          what that would be without the last step of the clock.
-- ARGV: 4, 5  With calendar quotas: from when and until when their periods are current.
-- Reply:   Doubles, packed into one string. First the time, and nothing else if a period is not
--          current. Then for each request the number of requests granted, units leased or units left
--          to refund in another call, or -1 if a key holds something else; and unless -1, the
--          microseconds of the lease or until the turn, and for each rule the room, the time until
--          there is more, the time until the request would fit, and the time that the block has left.
-- Includes: rate_limit/lua/now.lua, rate_limit/lua/algorithms/all.lua, rate_limit/lua/operations.lua

local pack, unpack_at = struct.pack, struct.unpack
if ARGV[4] and (now < tonumber(ARGV[4]) or now >= tonumber(ARGV[5])) then return pack('<d', now) end

local RECEIPT_TTL = 180000
local values = redis.call('MGET', unpack(KEYS))
local algorithms, rules, counters, blocks, receipts = {}, {}, {}, {}, {}

local function load_rule(index)
  local letter, capacity, window, interval, block_for, has_block, has_rate =
    unpack_at('<c1ddddBB', ARGV[1], index * 35 + 1)
  algorithms[letter] = algorithms[letter] or builders[letter]()
  rules[index] = {
    algorithm = algorithms[letter], capacity = capacity, window = window, interval = interval,
    ends = letter == 'k' and interval, block_for = block_for, has_block = has_block == 1,
    has_rate = has_rate == 1,
  }
  return rules[index]
end

-- A key that cannot be read would mean no limit for as long as it stays, so it is made to expire.
-- The time is the same for every call in a period, or each would put it off.
local function expire_junk(key)
  local ends = (floor(now / 3000) + 1) * 3000
  if ends - now >= 1000 then redis.call('PEXPIREAT', key, format('%d', ends)) end
  return false
end

local seen, expected, without_step = unpack_at('<ddd', ARGV[3])

-- Only a key that looks as if the clock had stepped back is asked about it, unless the caller knows so.
local function set_right(c, rule, value)
  local ends, is_ahead = rule.algorithm.lasts(c, rule)
  local step = ends and (is_ahead or now < seen) and step_since(c.key, ends, now, expected, without_step) or 0
  if step == 0 then return c end
  local rewound = rule.algorithm.rewind(c, rule, value, step)
  rewound.key, rewound.rule, changed[#changed + 1] = c.key, rule, rewound
  return rewound
end

local function read_block(key, value)
  local ends = tonumber(match(value or '0', '^%d+$') or '')
  local step = ends and ends > now and step_since(key, ends, now, expected, without_step) or 0
  return { ends = ends and max(ends - step, min(ends, now)), is_new = step > 0 }
end

local function report(i, is_refused)
  local c, rule, units = own_counters[i], own_rules[i], own_units[i]
  local wait, room = rule.algorithm.wait, room_of(i, 0)
  local free, more_in, fits_in = max(room, 0), 0, 0
  if rule.ends then
    more_in = c.ends - now
  elseif rule.capacity == 0 then
    more_in = rule.window
  elseif free < rule.capacity then
    more_in = max(ceil(wait(c, rule, free + 1)), 1)
  end
  if is_refused and never_fits(i) then
    fits_in = rule.ends and more_in or rule.window
  elseif is_refused and units > free then
    fits_in = units == free + 1 and more_in or max(ceil(wait(c, rule, units)), 1)
  end
  return pack('<dddd', room, more_in, fits_in, blocked_for(i))
end

local reply, length = { pack('<d', now) }, 1
local requests, position, key_index = ARGV[2], 1, 0
while position <= #requests do
  local operation, parameter, index
  operation, parameter, count, position = unpack_at('<c1dH', requests, position)
  request = request + 1

  local is_readable = true
  for i = 1, count do
    index, own_units[i], position = unpack_at('<Hd', requests, position)
    local rule = rules[index] or load_rule(index)
    key_index = key_index + 1
    local key = KEYS[key_index]
    local c = counters[key]
    if not c then
      c = rule.algorithm.read(key, values[key_index], rule)
      if c then
        c.key = key
        c = set_right(c, rule, values[key_index])
        counters[key] = c
      else
        is_readable = expire_junk(key)
      end
    end

    local block = false
    if rule.has_block then
      key_index = key_index + 1
      key = KEYS[key_index]
      block = blocks[key] or read_block(key, values[key_index])
      if block.ends then blocks[key] = block else is_readable = expire_junk(key) end
    end
    if rule.has_rate then
      key_index = key_index + 1
      if c and not c.rate_key then rule.algorithm.read_rate(c, rule, KEYS[key_index], values[key_index]) end
    end
    own_rules[i], own_counters[i], own_blocks[i] = rule, c, block
  end
  local receipt
  if operation == 'R' or operation == 'O' then
    key_index = key_index + 1
    receipt = KEYS[key_index]
  end

  length = length + 1
  if is_readable then
    local delay, is_refused = 0, false
    local granted
    if operation == 'c' or operation == 'p' then
      granted = check(operation, parameter)
      is_refused = granted < parameter
    elseif operation == 'w' then
      granted, delay = book(parameter)
      is_refused = granted == 0
    elseif operation == 'l' then
      granted, delay = lease_out(own_units[1], parameter)
    elseif receipt then
      local left = receipts[receipt] or tonumber(values[key_index] or '') or own_units[1]
      granted = (operation == 'R' and refund or overrun)(left, parameter)
      receipts[receipt] = granted
    elseif operation == 'r' then
      granted = refund(own_units[1], parameter > 0 and parameter or now)
    else
      granted = (operation == 'u' and unbook or pause)(parameter)
    end
    reply[length] = pack('<dd', granted, ceil(delay * 1000))
    for i = 1, count do reply[length + i] = report(i, is_refused) end
    length = length + count
  else
    reply[length] = pack('<d', -1)
  end
end

for i = 1, #changed do
  local c = changed[i]
  c.rule.algorithm.write(c, c.rule)
end
for key, block in pairs(blocks) do
  if block.is_new then redis.call('SET', key, format('%d', block.ends), 'PXAT', expiry(block.ends, now)) end
end
for key, left in pairs(receipts) do
  redis.call('SET', key, format('%d', left), 'PXAT', format('%d', now + RECEIPT_TTL))
end
return table.concat(reply)
