-- Pauses or resumes a group.
-- KEYS: the queue's, the group's, the tracked jobs'
-- ARGV: the group's name, 1 to pause
-- Reply: 1 if the group exists
-- Includes: queue/lua/shared/group.lua, queue/lua/tracked/keys.lua

local pauses = next_arguments(1) == '1'
if not group_in(stream) then
  return 0
elseif pauses then
  redis.call('HSET', tracked.state, 'paused:' .. group_name, '1')
  interrupt_reads(wakeups, group_name)
  interrupt_reads(tracked_wakeups, group_name)
else
  redis.call('HDEL', tracked.state, 'paused:' .. group_name)
end
return 1
