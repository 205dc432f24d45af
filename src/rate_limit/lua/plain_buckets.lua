-- Decides the usual batch: checks of distinct keys, at one cost, against one token bucket without a
-- block period. It leaves the rest of the sums to the caller.
-- KEYS:    The buckets, and then their blocks if an upstream may have paused them.
-- ARGV:    Packed as '<ddddd': the capacity, the window, the nanoseconds in which a bucket gains a
--          unit, the cost, and the latest time that the caller has seen; then as '<d' the number of
--          identical requests for each key.
-- Reply:   Packed as '<d': each bucket's debt before the checks, and then the time. Or nil, with
--          nothing written, if a key holds something else, a bucket is paused or the clock has stepped.
-- Includes: rate_limit/lua/now.lua, rate_limit/lua/algorithms/debt.lua

local debts, packed = redis.call('MGET', unpack(KEYS)), ARGV[1]
local count, unpack_at = #packed / 8 - 5, struct.unpack
local capacity, window, interval, cost, seen = unpack_at('<ddddd', packed)
for i = count + 1, #KEYS do
  if debts[i] then return false end
end
for i = 1, count do
  local debt = debt_of(debts[i], seconds, nanos)
  if not debt then return false end
  local is_doubtful = debt > capacity * interval or now < seen and debt > 0
  if is_doubtful and step_since(KEYS[i], bucket_end(debt, window, seconds, nanos), now, 0, 0) > 0 then return false end
  debts[i] = debt
end

for i = 1, count do
  local debt, copies = debts[i], unpack_at('<d', packed, 33 + 8 * i)
  local fitting = (capacity - ceil(debt / interval)) / cost
  if fitting >= 1 then
    local admitted = fitting >= copies and copies or fitting - fitting % 1
    store_debt(KEYS[i], debt, debt + admitted * cost * interval, window, seconds, nanos)
  end
end
if count == 1 then
  return struct.pack('<dd', debts[1], now)
end
debts[count + 1] = now
return struct.pack('<' .. string.rep('d', count + 1), unpack(debts, 1, count + 1))
