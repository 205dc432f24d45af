-- Decides the usual batch: checks of distinct keys, at one cost, against one token bucket without a
-- block period. It leaves the rest of the sums to the caller.
-- KEYS:    The buckets, and then their blocks if an upstream may have paused them.
-- ARGV:    Packed as '<dddd': the capacity, the window, the nanoseconds in which a bucket gains a
--          unit, and the cost; then as '<d' the number of identical requests for each key.
-- Reply:   Packed as '<d': each bucket's debt before the checks, and then the time. Or nil, with
--          nothing written, if a key holds something else or a bucket is paused.
-- Includes: rate_limit/lua/now.lua, rate_limit/lua/algorithms/debt.lua

local debts, packed = redis.call('MGET', unpack(KEYS)), ARGV[1]
local count = #packed / 8 - 4
for i = count + 1, #KEYS do
  if debts[i] then return false end
end
for i = 1, count do
  debts[i] = debt_of(debts[i], seconds, nanos)
  if not debts[i] then return false end
end

local unpack_at = struct.unpack
local capacity, window, interval, cost = unpack_at('<dddd', packed)
for i = 1, count do
  local debt, copies = debts[i], unpack_at('<d', packed, 25 + 8 * i)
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
