-- Carries out an order on each of some records, and announces those that other instances must read.
-- KEYS: the list, then the records
-- ARGV: the channel; then for each record these words, separated by spaces: the operation, the epoch
--       that it is about, a period in ms; the calls, the failures, the Unix microsecond of the last
--       success or 0, its age in microseconds, and the failures after it; the failures in a row that
--       open it or 0; the failure rate, its minimum of calls, and its window in ms or 0 for none
--         report  counts the calls, and may open for the period
--         probe   takes the probe for the period, if it is due
--         renew   keeps the probe for the period
--         close   ends a probe that worked; on a closed key it is a report
--         reopen  ends a probe that did not, and opens for the period
--         force_open, force_closed, reset
-- Reply: the Unix microsecond; and for each record its phase or '', its epoch, the ms left, its
--        failures in a row, and 1 if this changed its phase
-- Includes: client/clock.lua, lua/common.lua, breaker/lua/record.lua

local MEMORY, FOREVER, MAX_LISTED, MAX_TRIMMED = 3600000, 2 ^ 50, 100000, 256
local list, micros, now = KEYS[1], read_clock()

local function enter(record, phase, period)
  record.phase, record.epoch = phase, math.max(record.epoch + 1, now)
  record.ends, record.period = period and now + period or 0, period or 0
  record.streak, record.tenths = {}, {}
end

local function is_listed(record)
  return record.epoch > 0 or #record.streak > 0
end

-- A success ends the failures before it, wherever they were. Those that lie ahead are from before a
-- step of the clock.
local function extends_streak(record, order)
  local streak, since = {}, math.min(order.success_at, micros - order.success_age)
  for _, at in ipairs(record.streak) do
    if at > since and at <= micros then streak[#streak + 1] = at end
  end
  for _ = 1, math.min(order.in_a_row, order.max_in_a_row) do streak[#streak + 1] = micros end
  record.streak = streak
  return order.max_in_a_row > 0 and #streak >= order.max_in_a_row
end

local function exceeds_rate(record, order)
  if order.window == 0 or order.calls == 0 then return false end
  local start = now - now % math.ceil(order.window / 10)
  local tenths, current = {}, { start, order.calls, order.failures }
  for _, tenth in ipairs(record.tenths) do
    if tenth[1] == start then
      current[2], current[3] = current[2] + tenth[2], current[3] + tenth[3]
    elseif tenth[1] > now - order.window and tenth[1] <= now then
      tenths[#tenths + 1] = tenth
    end
  end
  tenths[#tenths + 1], record.tenths = current, tenths
  local calls, failures = 0, 0
  for _, tenth in ipairs(tenths) do calls, failures = calls + tenth[2], failures + tenth[3] end
  return calls >= order.min_calls and failures / calls >= order.rate
end

local function carry_out(record, order)
  local operation, is_current = order.operation, order.epoch == record.epoch
  local is_open = record.phase == 'open' or record.phase == 'probing'
  -- The clock has stepped back.
  if is_open and record.ends > now + record.period then record.ends = now + record.period end

  if operation == 'force_open' then
    enter(record, 'forced_open')
  elseif operation == 'force_closed' then
    enter(record, 'forced_closed')
  elseif operation == 'reset' or operation == 'close' and is_open and is_current then
    enter(record, 'closed')
  elseif operation == 'probe' and is_open and record.ends <= now then
    enter(record, 'probing', order.period)
  elseif operation == 'renew' and record.phase == 'probing' and is_current then
    record.ends = now + order.period
  elseif operation == 'reopen' and record.phase == 'probing' and is_current then
    enter(record, 'open', order.period)
  elseif record.phase == 'closed' and (is_current or record.epoch == 0) then
    local is_streak, is_over_rate = extends_streak(record, order), exceeds_rate(record, order)
    if order.failures > 0 and (is_streak or is_over_rate) then enter(record, 'open', order.period) end
  end
end

local function order_of(text)
  local words = string.gmatch(text, '%S+')
  local order = { operation = words() }
  for _, field in ipairs({
    'epoch', 'period', 'calls', 'failures', 'success_at', 'success_age', 'in_a_row',
    'max_in_a_row', 'rate', 'min_calls', 'window',
  }) do
    order[field] = tonumber(words())
  end
  return order
end

local announced, has_listed = {}, false

local function write(key, record, order, was_listed)
  local text, member = record_text(record), string.sub(key, #list + 2)
  if text == record.text then return end
  local is_forced = record.phase == 'forced_open' or record.phase == 'forced_closed'
  local expires = is_forced and FOREVER or math.max(record.ends, now) + MEMORY
  if is_forced then
    redis.call('SET', key, text)
  elseif is_listed(record) then
    redis.call('SET', key, text, 'PXAT', digits(expires))
  else
    redis.call('SET', key, text, 'PX', digits(math.max(order.window, 1000)))
  end
  if is_listed(record) then
    redis.call('ZADD', list, digits(expires), member)
    has_listed = true
  elseif was_listed then
    redis.call('ZREM', list, member)
  end
  return member
end

local reply = {}
for i = 2, #KEYS do
  local record, order = read_record(KEYS[i]), order_of(ARGV[i])
  if record then
    local epoch, had_streak, was_listed = record.epoch, #record.streak > 0, is_listed(record)
    carry_out(record, order)
    local member, has_moved = write(KEYS[i], record, order, was_listed), record.epoch ~= epoch
    -- Others need to know of a streak, so that they report the success that ends it.
    if has_moved or #record.streak > 0 and not had_streak then announced[#announced + 1] = member end
    reply[i - 1] = { record.phase, record.epoch, math.max(record.ends - now, 0), #record.streak, has_moved and 1 or 0 }
  else
    reply[i - 1] = { '', 0, 0, 0, 0 }
  end
end
if #announced > 0 then redis.pcall('PUBLISH', ARGV[1], table.concat(announced, ' ')) end

-- Instances read each record again once it has expired, and that trims the list. So it outlives them.
local spent = math.max(redis.call('ZCOUNT', list, '-inf', digits(now)), redis.call('ZCARD', list) - MAX_LISTED)
if spent > 0 then redis.call('ZREMRANGEBYRANK', list, '0', digits(math.min(spent, MAX_TRIMMED) - 1)) end
local latest = has_listed and tonumber(redis.call('ZRANGE', list, '-1', '-1', 'WITHSCORES')[2] or '')
if latest == FOREVER then
  redis.call('PERSIST', list)
elseif latest then
  redis.call('PEXPIREAT', list, digits(latest + MEMORY))
end
return { micros, reply }
