-- What one request does to its counters. decide.lua lists the operations.
-- Includes: rate_limit/lua/now.lua
-- Exports: request, count, own_rules, own_units, own_counters, own_blocks, changed, room_of, blocked_for
-- Exports: never_fits, check, book, unbook, pause, lease_out, refund, overrun

-- The request being decided: its number, and for each of its rules the units, the counter and the block.
request, count, own_rules, own_units, own_counters, own_blocks = 0, 0, {}, {}, {}, {}
changed = {}

function room_of(i, lease)
  return own_rules[i].algorithm.room(own_counters[i], own_rules[i], lease)
end

function blocked_for(i)
  local block = own_blocks[i]
  return block and max(block.ends - now, 0) or 0
end

-- A limit of 0 refuses even a request that costs nothing.
function never_fits(i)
  return max(own_units[i], 1) > own_rules[i].capacity
end

-- Applies an algorithm's operation to `units`, or else to each rule's own units `copies` times. A
-- counter that a request names twice is changed once.
local function change_all(operation, parameter, units, copies)
  for i = 1, count do
    local c, rule, own = own_counters[i], own_rules[i], units or own_units[i] * copies
    if c.request ~= request and own > 0 then
      c.request = request
      rule.algorithm[operation](c, rule, own, parameter)
      if not c.rule then c.rule, changed[#changed + 1] = rule, c end
    end
  end
end

local function start_blocks()
  for i = 1, count do
    local block, rule = own_blocks[i], own_rules[i]
    local is_breach = rule.capacity > 0 and max(room_of(i, 0), 0) < own_units[i]
    if rule.block_for > 0 and block.ends <= now and is_breach then
      block.ends, block.is_new = now + rule.block_for, true
    end
  end
end

function check(operation, copies)
  local admitted = copies
  for i = 1, count do
    if blocked_for(i) > 0 or never_fits(i) then
      admitted = 0
    elseif own_units[i] > 0 then
      admitted = min(admitted, floor(max(room_of(i, 0), 0) / own_units[i]))
    end
  end
  if operation == 'c' then
    change_all('take', 0, nil, admitted)
    if admitted < copies then start_blocks() end
  end
  return admitted
end

-- Takes the units as of the first moment at which they fit. Whoever comes next finds them in use,
-- and so gets a later turn.
function book(longest)
  local delay = 0
  for i = 1, count do
    if never_fits(i) then return 0, 0 end
    local rule, units = own_rules[i], own_units[i]
    delay = max(delay, blocked_for(i))
    if units > 0 and room_of(i, 0) < units then
      delay = max(delay, rule.algorithm.wait(own_counters[i], rule, units))
    end
  end
  if delay > longest then return 0, 0 end
  for i = 1, count do
    -- The script knows only the current period of a calendar.
    if own_rules[i].ends and now + delay >= own_counters[i].ends then return 0, 0 end
  end
  change_all('take', delay, nil, 1)
  return 1, delay
end

-- Only the latest turn can be given back. Otherwise the next waiter would share a turn with another.
function unbook(turn)
  if turn <= now then return 0 end
  for i = 1, count do
    local last_turn = own_rules[i].algorithm.last_turn(own_counters[i], own_rules[i])
    -- `turn` and `now` are both rounded down.
    if now + last_turn >= turn + 2 then return 0 end
  end
  change_all('give', turn, nil, 1)
  return 1
end

function pause(period)
  for i = 1, count do
    local block = own_blocks[i]
    if block and block.ends < now + period then block.ends, block.is_new = now + period, true end
  end
  return 0
end

-- A lease ends with its window, and leaves half of the room to the other instances.
function lease_out(units, lease)
  for i = 1, count do
    local ends = own_counters[i].ends
    if ends then lease = min(lease, ends - now - 1) end
  end
  for i = 1, count do
    units = blocked_for(i) > 0 and 0 or min(units, floor(room_of(i, lease) / 2))
  end
  if units <= 0 or lease <= 0 then return 0, 0 end
  change_all('take', lease, units)
  return units, lease
end

-- The entries that this call may still remove from logs.
local removable = 1000

-- Gives the units that are left for another call.
function refund(units, taken_at)
  local portion, entries = units, floor(removable / count)
  for i = 1, count do
    local portion_of = own_rules[i].algorithm.portion
    if portion_of and taken_at + own_rules[i].window > now then
      portion = portion_of(own_counters[i], portion, entries)
      removable = removable - min(units, entries)
    end
  end
  change_all('give', taken_at, portion)
  return units - portion
end

-- No count passes 10^14, so that every sum stays exact.
function overrun(units, taken_at)
  for i = 1, count do units = min(units, 1e14 - own_rules[i].capacity + room_of(i, 0)) end
  change_all('overrun', taken_at, units)
  return 0
end
