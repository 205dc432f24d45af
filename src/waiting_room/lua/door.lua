-- Removes visitors who have gone quiet, lets in those who are next, and answers a batch of steps.
-- KEYS: the room's
-- ARGV: the capacity, the most entries in a minute (0 for any), the most who wait, and in milliseconds: how
--       long a visitor stays inside and in line without asking, and the same for one on trial;
--       then for each step a letter and the visitor:
--         a  asks
--         c  asks with a cookie, and is on trial if it is new
--         n  asks without one, and is on trial
--         C, N  the same from a browser, which is on trial only in line. Inside, it may not ask again for minutes
--         l  leaves
--         t  only tends the room
-- Reply: {those who wait, how many of them did before, 1 if there is more to tend,
--        the microseconds for each place or -1, the steps' answers}
--        To asking: 0 if inside, the position in line, or -1 if that is full. To leaving: 1 if it was there, or 0.
-- Includes: waiting_room/lua/state.lua

local INSIDE, FULL = 0, -1
local PROLONG_AFTER, SPARE_TTL, PACE_MEMORY = 60000, 3600000, 600000

local call = redis.call
local capacity, per_minute, max_waiting = state.o or tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local idle, patience, idle_on_trial, patience_on_trial =
  tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7])
local clock_text, second = digits(clock), math.floor(clock / 1000)
local entered, moved, span = state.e or 0, state.m or 0, (state.p or 0) + (waiting > 0 and elapsed or 0)
local budget, has_added, joined = 256, false, 0

local lapsed = call('ZCOUNT', inside, '-inf', clock_text)
local free = capacity - (call('ZCARD', inside) - lapsed)
if lapsed > 0 then
  call('ZREMRANGEBYRANK', inside, '0', digits(math.min(lapsed, 1024) - 1))
end

local entered_before
local function has_room()
  if free > 0 and per_minute > 0 and not entered_before then
    local oldest = call('ZRANGEBYSCORE', log, digits(second - 60), '+inf', 'LIMIT', '0', '1')[1]
    entered_before = tonumber(oldest) or entered
  end
  return free > 0 and (per_minute == 0 or entered - entered_before < per_minute)
end

local function let_in(visitor, deadline)
  call('ZADD', inside, digits(deadline), visitor)
  if per_minute > 0 and state.s ~= second then
    call('ZADD', log, digits(second), digits(entered))
    call('ZREMRANGEBYSCORE', log, '-inf', digits(second - 61))
    state.s = second
  end
  free, entered, has_added = free - 1, entered + 1, true
end

local function drop_from_line(...)
  waiting = waiting - call('ZREM', line, ...)
  call('ZREM', deadlines, ...)
end

-- Nil for one who is not there, or whose time is over.
local function deadline_in(key, visitor)
  local deadline = tonumber(call('ZSCORE', key, visitor))
  return deadline and deadline > clock and deadline or nil
end

-- One who is let in keeps the deadline that it had in line until it asks again, since it may have gone.
local function advance()
  while waiting > 0 and budget > 0 and has_room() do
    local first = call('ZRANGE', line, '0', '0')[1]
    local deadline = deadline_in(deadlines, first)
    if deadline then
      let_in(first, deadline)
      moved = moved + 1
    end
    drop_from_line(first)
    budget = budget - 1
  end
end

local function ask(visitor, kind)
  if deadline_in(inside, visitor) then
    call('ZADD', inside, digits(clock + idle), visitor)
    return INSIDE
  end
  local rank = waiting > 0 and call('ZRANK', line, visitor)
  if rank and deadline_in(deadlines, visitor) then
    call('ZADD', deadlines, digits(clock + patience), visitor)
    return rank + 1
  elseif rank then
    drop_from_line(visitor)
  end
  if waiting == 0 and has_room() then
    let_in(visitor, clock + ((kind == 'c' or kind == 'n') and idle_on_trial or idle))
    return INSIDE
  elseif waiting >= max_waiting then
    return FULL
  elseif (kind == 'n' or kind == 'N') and 2 * waiting >= max_waiting then
    -- The second half is for those who come back with their cookie.
    return waiting + 1
  end
  local last = tonumber(call('ZRANGE', line, '-1', '-1', 'WITHSCORES')[2]) or 0
  call('ZADD', deadlines, digits(clock + (kind == 'a' and patience or patience_on_trial)), visitor)
  call('ZADD', line, digits(last + 1), visitor)
  waiting, joined, has_added = waiting + 1, joined + 1, true
  return waiting
end

local function leave(visitor)
  if deadline_in(inside, visitor) then
    call('ZREM', inside, visitor)
    free = free + 1
  elseif deadline_in(deadlines, visitor) then
    drop_from_line(visitor)
  else
    return 0
  end
  advance()
  return 1
end

local gone = waiting > 0 and call('ZRANGEBYSCORE', deadlines, '-inf', clock_text, 'LIMIT', '0', '256') or {}
if gone[1] then
  drop_from_line(unpack(gone))
end
advance()

local answers = {}
for at = 8, #ARGV do
  local kind, visitor = string.sub(ARGV[at], 1, 1), string.sub(ARGV[at], 2)
  answers[#answers + 1] = kind == 't' and 0 or kind == 'l' and leave(visitor) or ask(visitor, kind)
end

if span > PACE_MEMORY then
  moved, span = math.floor(moved / 2), math.floor(span / 2)
end
local prolongs = has_added or clock - (state.x or 0) > PROLONG_AFTER
call('HSET', state_key, 'v', '1', 't', digits(now), 'k', clock_text, 'n', ARGV[1], 'e', digits(entered),
  's', digits(state.s or 0), 'm', digits(moved), 'p', digits(span), 'x', digits(prolongs and clock or state.x))
if prolongs then
  local ttl = digits(math.max(idle, patience) + SPARE_TTL)
  -- A capacity that was set stays until it is unset.
  for index = state.o and 2 or 1, #KEYS do
    call('PEXPIRE', KEYS[index], ttl)
  end
end

-- Until the line has moved for a while, the guess is that each visitor stays for one idle timeout.
local pace = -1
if capacity > 0 then
  pace = (span + idle / 10) / (moved + capacity / 10)
  pace = math.floor(1000 * math.max(pace, per_minute > 0 and 60000 / per_minute or 0))
end
return { waiting, math.max(waiting - joined, 0), (budget == 0 or #gone == 256) and 1 or 0, pace, answers }
