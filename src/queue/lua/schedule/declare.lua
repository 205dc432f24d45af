-- Adds or changes a schedule. One whose timing is unchanged keeps its next tick.
-- KEYS: the queue's, the schedules'
-- ARGV: the name, the definition, the first tick or 0, the most schedules
-- Reply: 'stored'; 'full'; or 'late' if `first_tick` is needed and is not in the future. Then the time.
-- Includes: queue/lua/schedule/keys.lua

local name, definition, first_tick, max_schedules = next_arguments(4)
local stored = redis.call('HGET', schedules.records, name)
local next_tick = stored and tonumber((redis.call('ZSCORE', schedules.order, name)))
if not stored and redis.call('ZCARD', schedules.order) >= tonumber(max_schedules) then
  return { 'full', now }
end
-- A tick that is due already is not dropped by a change.
if not next_tick or (next_tick > now and string.sub(stored, 1, DIGEST_SIZE) ~= string.sub(definition, 1, DIGEST_SIZE)) then
  -- An earlier one may have been enqueued already, under the timing before.
  if tonumber(first_tick) <= now then
    return { 'late', now }
  end
  redis.call('ZADD', schedules.order, first_tick, name)
  announce_due(tonumber(first_tick))
end
if stored ~= definition then
  redis.call('HSET', schedules.records, name, definition)
  redis.call('HDEL', schedule_errors, name)
end
return { 'stored', now }
