-- Renews the jobs that Redis has given to this worker and that are still on their way to it.
-- KEYS: the queue's, the group's
-- ARGV: the worker's; 1 for retries, the newest entry that it has received
-- Reply: their number
-- Includes: queue/lua/shared/worker.lua

local is_retry, newest_received = next_arguments(2)
local key, ids = is_retry == '1' and retry_stream or stream, {}
for i, row in ipairs(redis.call('XPENDING', key, group_name, '(' .. newest_received, '+', MAX_MOVES, consumer)) do
  ids[i] = row[1]
end
if #ids > 0 then
  ids[#ids + 1] = 'JUSTID'
  redis.call('XCLAIM', key, group_name, consumer, '0', unpack(ids))
end
return math.max(0, #ids - 1)
