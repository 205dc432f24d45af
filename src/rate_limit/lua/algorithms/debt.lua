-- A token bucket's key holds the Unix time in nanoseconds at which it is full again. That is too
-- large for a Lua number, so the scripts use the nanoseconds until then: the debt.
--
-- These take the time as arguments, since each captured variable would be an allocation in every call.
-- Exports: debt_of, store_debt

-- Nil if the key holds something else.
function debt_of(value, seconds, nanos)
  -- A float is exact enough to tell that a bucket has been full for a while.
  if not value or #value == 19 and (tonumber(value) or 1e19) < seconds * 1e9 + nanos - 1e6 then return 0 end
  local second, nano = string.match(value, '^(%d%d%d%d%d%d%d%d%d%d)(%d%d%d%d%d%d%d%d%d)$')
  local debt = second and (second - seconds) * 1e9 + (nano - nanos)
  return debt and debt < 0 and 0 or debt
end

-- Expiry is rounded up to a 64th of the window, so that a busy key mostly needs only an increment.
function store_debt(key, stored, debt, window, seconds, nanos)
  local ceil, format = math.ceil, string.format
  local step, start = ceil(window / 64), seconds * 1000
  local full = nanos + debt
  local expires = ceil((start + ceil(full / 1e6)) / step) * step
  if stored > 0 and debt >= stored and start + ceil((nanos + stored) / 1e6) > expires - step then
    redis.call('INCRBY', key, format('%d', debt - stored))
  else
    local nano = full % 1e9
    redis.call('SET', key, format('%d%09d', seconds + (full - nano) / 1e9, nano), 'PXAT', format('%d', expires))
  end
end
