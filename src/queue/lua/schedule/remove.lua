-- Removes a schedule.
-- KEYS: the queue's, the schedules'
-- ARGV: the name
-- Reply: 1 if there was such a schedule
-- Includes: queue/lua/schedule/keys.lua

local name = next_arguments(1)
redis.call('HDEL', schedule_errors, name)
return remove_from(schedules, name)
