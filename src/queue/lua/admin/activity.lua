-- Tells who works for a group, and how much it has done. It changes nothing.
-- KEYS: the queue's, the group's, the tracked jobs'
-- ARGV: the group's name
-- Reply: a count of the jobs that the group has worked off; for each consumer of its two streams the
--        name, the plain jobs held and the ms since it was heard; the holder of each running tracked
--        job, as many as one call may read
-- Includes: queue/lua/shared/group.lua, queue/lua/tracked/records.lua

local group, number = group_in(stream), number_seen_by(group_name)
local finished = group and group.delivered.serial - group.pending or 0
finished = finished + (number and tonumber(redis.call('HGET', tracked.state, 'ended:' .. number)) or 0)

local consumers = {}
for _, key in ipairs({ stream, retry_stream }) do
  for _, row in ipairs(group_in(key) and redis.call('XINFO', 'CONSUMERS', key, group_name) or {}) do
    local consumer = by_name(row)
    consumers[#consumers + 1] = { consumer.name, consumer.pending, consumer.idle }
  end
end

local holders = {}
for _, member in ipairs(number and members(tracked.index, number .. ' running ', '\255', 4 * MAX_MOVES) or {}) do
  local job = has_budget() and load_job(number, string.match(member, '%S+$'))
  holders[#holders + 1] = job and job.holder or nil
end
return { math.max(finished, 0), consumers, holders }
