-- Part of decide.lua. A token bucket's key holds the Unix time in nanoseconds at which it is full
-- again. That is too large for a Lua number, so the script uses the nanoseconds until then: the debt.
local nanos, sub = micros * 1000, string.sub

-- Nil if the key holds something else.
local function debt_of(value)
  if not value then return 0 end
  if #value ~= 19 or not string.find(value, '^%d+$') then return nil end
  return max((sub(value, 1, 10) - seconds) * 1e9 + (sub(value, 11) - nanos), 0)
end

-- Expiry is rounded up to a 64th of the window, so that a busy key mostly needs only an increment.
local function store_debt(key, stored, debt, window)
  local step, start = ceil(window / 64), seconds * 1000
  local full = nanos + debt
  local expires = ceil((start + ceil(full / 1e6)) / step) * step
  if stored > 0 and debt >= stored and start + ceil((nanos + stored) / 1e6) > expires - step then
    redis.call('INCRBY', key, format('%d', debt - stored))
  else
    local value = format('%d%09d', seconds + floor(full / 1e9), full % 1e9)
    redis.call('SET', key, value, 'PXAT', format('%d', expires))
  end
end
