-- Records what became of tracked jobs, for those that are still this worker's.
-- KEYS: the queue's, the group's, the tracked jobs'
-- ARGV: the worker's, its token and its lease in ms; for each job the serial number of its take,
--       its ID, the verdict and its detail
-- Reply: for each job an outcome as in the plain report, or 'cancelled'. It may stop short, and the
--        other jobs must then be sent again.
-- Includes: queue/lua/tracked/shortcuts.lua

-- Whether Redis has no trace of a job. A worker says that a job runs only while it trusts its lease,
-- so no other can have ended it: Redis has lost it, and the handler has the only copy.
local function has_vanished(id)
  return redis.call('HEXISTS', dead_tracked, id) == 0
    and not (number and redis.call('HEXISTS', ended.records, number .. ' ' .. id) == 1)
end

local replies, has_running = {}, false

-- Ends the next reports' jobs if they are done without a result. Says whether more may follow.
local function take_shortcut()
  local ids, holders = {}, {}
  for at = arguments_taken + 1, math.min(#ARGV, arguments_taken + 4 * SHORTCUT_SIZE), 4 do
    if ARGV[at + 2] ~= 'done' or ARGV[at + 3] ~= '' then
      break
    end
    ids[#ids + 1], holders[#ids + 1] = ARGV[at + 1], token .. '.' .. ARGV[at]
  end
  local count = ids[1] and succeed_all(ids, holders) or 0
  for _ = 1, count do
    replies[#replies + 1], arguments_taken = 'done', arguments_taken + 4
  end
  return count == SHORTCUT_SIZE
end

while number and not next(upkeep) and has_budget() and take_shortcut() do end
while arguments_taken < #ARGV and (has_budget() or not replies[1]) do
  -- There is one more verdict than for plain jobs: 'progress'. The detail of 'done' is the result.
  local serial, id, verdict, detail = next_arguments(4)
  local job, is_running = number and load_job(number, id), verdict == 'running' or verdict == 'progress'
  local outcome
  if not job or job.holder ~= token .. '.' .. serial then
    outcome = is_running and not job and has_vanished(id) and 'running' or 'lost'
  elseif not is_running then
    outcome = settle(job, verdict, detail)
  else
    outcome = verdict == 'progress' and has_flag(job, CANCELLED) and 'cancelled' or 'running'
    if verdict == 'progress' and outcome == 'running' then
      set_detail(job, PROGRESS, detail)
    end
    move(job, 'running', deadline)
    has_running = true
  end
  replies[#replies + 1] = outcome
end
commit()
if has_running then
  show_presence()
end
return replies
