-- A token bucket's key holds the Unix time in nanoseconds at which it is full again. That is too
-- large for a Lua number, so the scripts use the nanoseconds until then: the debt.
--
-- These take the time as arguments, since each captured variable would be an allocation in every call.
-- Includes: rate_limit/lua/steps.lua
-- Exports: debt_of, bucket_end, store_debt

-- Nil if the key holds something else.
function debt_of(value, seconds, nanos)
  -- A float is exact enough to tell that a bucket has been full for a while.
  if not value or #value == 19 and (tonumber(value) or 1e19) < seconds * 1e9 + nanos - 1e6 then return 0 end
  local second, nano = string.match(value, '^(%d%d%d%d%d%d%d%d%d%d)(%d%d%d%d%d%d%d%d%d)$')
  local debt = second and (second - seconds) * 1e9 + (nano - nanos)
  return debt and debt < 0 and 0 or debt
end

-- When the bucket is full, rounded up to a 64th of the window. So a busy key mostly keeps its expiry,
-- and needs only an increment.
function bucket_end(debt, window, seconds, nanos)
  local ceil = math.ceil
  local step = ceil(window / 64)
  return ceil((seconds * 1000 + ceil((nanos + debt) / 1e6)) / step) * step
end

function store_debt(key, stored, debt, window, seconds, nanos)
  local format, ends = string.format, bucket_end(debt, window, seconds, nanos)
  if stored > 0 and debt >= stored and bucket_end(stored, window, seconds, nanos) == ends then
    redis.call('INCRBY', key, format('%d', debt - stored))
  else
    local full = nanos + debt
    local nano = full % 1e9
    local value = format('%d%09d', seconds + (full - nano) / 1e9, nano)
    redis.call('SET', key, value, 'PXAT', expiry(ends, seconds * 1000 + nanos / 1e6))
  end
end
