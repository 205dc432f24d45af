-- Cancels a tracked job in every group that has yet to finish it.
-- KEYS: the queue's, the tracked jobs'
-- ARGV: the job's ID
-- Reply: 1 if there was such a group
-- Includes: queue/lua/tracked/flow.lua

-- Changes nothing, but lets the script go on when memory is full, so that it can free some.
redis.call('HDEL', tracked.state, '')

local id = next_arguments(1)
local is_cancelled = false
for _, number in pairs(group_numbers()) do
  local job = upkeep[number] ~= DELETING and load_job(number, id)
  if job and job.state ~= 'running' then
    is_cancelled = true
    conclude(job, 'cancelled')
    -- For a group that has no workers to do it.
    forget_ended(number, 'cancelled', time_text(now), 4)
  elseif job and not has_flag(job, CANCELLED) then
    -- The job keeps its ordering key and its uniqueness key until its handler has stopped.
    is_cancelled, job.flags = true, job.flags .. CANCELLED
    announcements[#announcements + 1] = id
    save_job(job)
  end
end
commit()
return is_cancelled and 1 or 0
