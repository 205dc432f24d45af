-- Finds a job by its ID.
-- KEYS: the queue's, the group's, the tracked jobs'
-- ARGV: the group's name, the job's ID, the action, where to search from in the queue's stream and in
--       the group's
-- Reply: its row or nil; and where to go on in the queue's stream and in the group's, if the search
--        has to go on in another call
-- Includes: queue/lua/admin/rows.lua

-- `action` is 'read', 'peek' (without the body), 'watch' (a peek, and the job's end is announced),
-- 'cancel' (a plain job that is not running) or 'purge' (the entry of a retry that was cancelled).
local id, action, stream_from, retries_from = next_arguments(4)

if string.find(id, 't', 1, true) then
  local job = number and load_job(number, id)
  if job and action == 'watch' and not has_flag(job, WATCHED) then
    job.flags = job.flags .. WATCHED
    -- A full Redis refuses, and the watcher then polls.
    redis.pcall('HSET', tracked.records, number .. ' ' .. id, encode(job))
  end
  local row = job and tracked_row(job, action == 'read' and body_of(job)) or number and ended_row(id)
  -- A dead letter is among the plain ones.
  if row or redis.call('HEXISTS', dead_tracked, id) == 0 then
    return { row or false, false }
  end
end

local removes = action == 'cancel' or action == 'purge'
for state, job_set in pairs(JOB_SETS) do
  local row = row_in_set(state, id)
  if row and not removes then
    return { row, false }
  elseif row and state ~= 'dead' then
    remove_from(job_set, id)
    count_retries()
    return { row, false }
  end
end

-- Beyond this many, a group that has stopped has too high a lag until it has passed them.
local MAX_GAPS = 1000000

local function remove_entry(entry)
  redis.call('XDEL', stream, entry)
  if redis.call('XLEN', stream) == 0 then
    redis.call('UNLINK', cancelled)
  elseif redis.call('ZCARD', cancelled) < MAX_GAPS then
    redis.call('ZADD', cancelled, digits(position(entry).serial), entry)
  end
end

-- Gives the job and its entry; or nil, where to go on, and whether the stream has ended.
local function search(key, from, to)
  while has_budget() do
    local entry = redis.call('XRANGE', key, from, to, 'COUNT', '1')[1]
    if not entry then
      return nil, from, true
    end
    local job = job_from(entry)
    if job.id == id then
      return job, entry[1]
    end
    from, spent = '(' .. entry[1], spent + RECORD_COST + #job.body
  end
  return nil, from, false
end

local retry, retries_next, is_over = search(retry_stream, retries_from, '+')
if retry then
  return { plain_row(retry, 'running'), false }
elseif not is_over then
  return { false, { stream_from, retries_next } }
end

local job, entry
if string.find(id, '^%d+%-%d+$') then
  job, entry = job_at(stream, id), id
elseif string.find(id, 'd', 1, true) then
  -- A job that was delayed has an entry of another name, some time after it was enqueued.
  job, entry, is_over = search(stream, stream_from, action == 'purge' and entry_id(group.delivered) or '+')
  if not job and not is_over then
    return { false, { entry, retries_next } }
  end
end
if not job or job.id ~= id then
  return { false, false }
elseif action == 'purge' or is_before(group.delivered, position(entry)) then
  if removes then
    remove_entry(entry)
  end
  return { plain_row(job, 'waiting'), false }
end
local is_running = #redis.call('XPENDING', stream, group_name, entry, entry, '1') > 0
return { plain_row(job, is_running and 'running' or 'done'), false }
