-- Deletes a group. Its tracked jobs are left to the upkeep.
-- KEYS: the queue's, the group's, the tracked jobs', the schedules'
-- ARGV: the group's name, the retention in ms
-- Reply: 1 if the group existed, 0 if not, or nil if the call must be repeated after the upkeep;
--        and 1 if there is upkeep to do
-- Includes: queue/lua/shared/group.lua, queue/lua/shared/trimming.lua, queue/lua/tracked/upkeep.lua
-- Includes: queue/lua/schedule/keys.lua

local retention = tonumber((next_arguments(1)))
-- A new group may have yet to copy this one's jobs.
if first_newcomer() then
  return { false, 1 }
end
local existed = group_in(stream) ~= nil
-- The last group leaves only unfinished and retained jobs to the next.
if existed and #groups_of(stream) == 1 and select(2, trim(longest_retention(retention))) then
  return { false, 0 }
end

local number = existed and number_of(group_name) or redis.call('HGET', tracked.groups, group_name)
redis.call('HDEL', retrying, group_name)
redis.call('HDEL', tracked.state, 'paused:' .. group_name)
for _, key in ipairs({ stream, wakeups, tracked_wakeups }) do
  if group_in(key) then
    redis.call('XGROUP', 'DESTROY', key, group_name)
  end
  if key ~= stream and #groups_of(key) == 0 then
    redis.call('UNLINK', key)
  end
end
redis.call('UNLINK', retry_stream, backoff.order, backoff.records, dead.order, dead.records, dead_tracked, reading_ahead)

if number and existed and #groups_of(stream) == 0 then
  -- As with plain jobs, a queue without groups keeps its jobs for the next one.
  rename_group(group_name, FIRST_GROUP)
elseif number then
  rename_group(group_name, name_of_deleted(number))
  upkeep[number] = DELETING
  save_upkeep()
end
remove_if_unused()
if #groups_of(stream) == 0 and redis.call('EXISTS', schedules.order) == 0 then
  redis.call('UNLINK', clock_key)
end
return { existed and 1 or 0, next(upkeep) and 1 or 0 }
