-- Makes a delayed or retrying job due now. A worker then moves it on, as it does any that is due.
-- KEYS: the queue's, the group's, the tracked jobs'
-- ARGV: the group's name, the job's ID
-- Reply: 1 if there was such a job
-- Includes: queue/lua/shared/group.lua, queue/lua/tracked/flow.lua

local id = next_arguments(1)
local number = number_seen_by(group_name)
local job = number and load_job(number, id)
if job then
  -- A follow-up job waits for its batch, and not for a time.
  local has_time = not has_flag(job, UNSEALED) and string.sub(job.position, 1, 13) ~= NEVER
  if not has_time or (job.state ~= 'delayed' and job.state ~= 'retrying') then
    return 0
  end
  hold_until(job, job.state, now)
  commit()
  return 1
end

for _, job_set in ipairs({ backoff, delayed }) do
  local due = tonumber((redis.call('ZSCORE', job_set.order, id)))
  if due then
    redis.call('ZADD', job_set.order, digits(math.min(due, now)), id)
    announce_due(now)
    return 1
  end
end
return 0
