-- Records what became of jobs, for those that are still this worker's.
-- KEYS: the queue's, the group's
-- ARGV: the worker's; for each job 1 if it is a retry, its entry, the verdict and its detail
-- Reply: for each job 'running', 'done', 'retried', 'dead', 'released', 'postponed', 'lost', or
--        'broken' if its keys hold something else
-- Includes: queue/lua/shared/worker.lua

local function is_held(key, id)
  -- An error, which has no rows, means that the group is gone.
  local rows = redis.pcall('XPENDING', key, group_name, id, id, 1, consumer)
  if rows.err and not string.find(rows.err, 'NOGROUP', 1, true) then
    -- Raises it as Redis words it, which `error` does not on Redis 6.2.
    redis.call('XPENDING', key, group_name)
  end
  return #rows > 0
end

local MAX_SEARCHED_RETRIES = 64
local running_retries

-- The IDs of the retries that are running, or false if they are too many or too large to read.
local function read_running_retries()
  local ids, from, bytes = {}, '-', 0
  for _ = 0, MAX_SEARCHED_RETRIES do
    local entry = redis.call('XRANGE', retry_stream, from, '+', 'COUNT', '1')[1]
    if not entry then
      return ids
    end
    local fields = by_name(entry[2])
    ids[fields.id or entry[1]], from, bytes = true, '(' .. entry[1], bytes + #(fields.job or '')
    if bytes > MAX_MOVED_BYTES then
      break
    end
  end
  return false
end

-- Whether Redis has no trace of a job, as after a restart. Its handler then has the only copy.
local function has_vanished(key, id, job_id)
  if job_at(key, id) or redis.call('HEXISTS', backoff.records, job_id) == 1
    or redis.call('HEXISTS', dead.records, job_id) == 1 then
    return false
  end
  if running_retries == nil then
    running_retries = read_running_retries()
  end
  return running_retries and not running_retries[job_id]
end

local has_moved = false

local function record(key, id, verdict, detail)
  if verdict == 'running' then
    redis.call('XCLAIM', key, group_name, consumer, 0, id, 'JUSTID')
    return verdict
  end
  local job = verdict ~= 'done' and job_at(key, id)
  if not job then
    return 'done'
  end
  has_moved = true
  if verdict == 'released' or verdict == 'postponed' then
    add_to(backoff, now + (tonumber(detail) or 0), job)
    return verdict
  end
  local offer = verdict == 'undecodable' and next_offer(job.id)
  if offer then
    job.reason = detail
    add_to(backoff, offer, job)
    return 'postponed'
  end
  return fail(job, detail, verdict)
end

local replies, finished = {}, { [stream] = {}, [retry_stream] = {} }
while arguments_taken < #ARGV do
  -- The verdict is 'running', 'done', 'failed', 'failed MS', 'hopeless', 'undecodable', 'released' or 'postponed'.
  -- Its detail is a running job's ID, the reason for a failure, or the ms until the next try.
  local is_retry, id, verdict, detail = next_arguments(4)
  local key, outcome = is_retry == '1' and retry_stream or stream, 'lost'
  if is_held(key, id) then
    local is_recorded, result = pcall(record, key, id, verdict, detail)
    outcome = is_recorded and result or 'broken'
    if is_recorded and outcome ~= 'running' then
      table.insert(finished[key], id)
    end
  elseif verdict == 'running' then
    local is_known, is_gone = pcall(has_vanished, key, id, detail)
    outcome = is_known and is_gone and 'running' or 'lost'
  end
  replies[#replies + 1] = outcome
end
finish(stream, finished[stream])
finish(retry_stream, finished[retry_stream])
if has_moved or #finished[retry_stream] > 0 then
  announce_first(backoff)
  count_retries()
end
return replies
