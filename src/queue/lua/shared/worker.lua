-- How a worker ends its plain jobs.
--
-- An entry is given to a group once. A job that must run again leaves the stream for the group's
-- own keys, so no other group sees the retry, and a worker that lost it has nothing to acknowledge.
--
-- ARGV: the worker's, which are the group's name, the consumer, the most attempts, the first and
--       the longest backoff in ms, the delays that replace those or '', the retention in ms, and a seed
-- Includes: queue/lua/shared/group.lua
-- Exports: consumer, max_attempts, retention, show_presence, LOST
-- Exports: retry_time, next_offer, fail, MANY, finish

local first_backoff, max_backoff, delays, seed
consumer, max_attempts, first_backoff, max_backoff, delays, retention, seed = next_arguments(7)
max_attempts, retention = tonumber(max_attempts), tonumber(retention)
math.randomseed(tonumber(seed))

-- Changes nothing. Redis lets a script that has begun to write go on when memory is full, and
-- workers must be able to drain a queue then. A replica refuses here, before anything else.
redis.call('XACK', stream, group_name, '0-0')

-- Redis lists a consumer only once it has had an entry, and only reads of plain jobs tell it that
-- the worker lives. This read gives nothing, but shows operators a worker that is idle or has only
-- tracked jobs.
function show_presence()
  redis.pcall('XREADGROUP', 'GROUP', group_name, consumer, 'STREAMS', retry_stream, '99999999999999-0')
end

LOST = 'its worker stopped, or lost contact with Redis'

-- A verdict such as 'failed 1500' names the pause in ms. Without one, the worker's options do.
function retry_time(attempts, verdict)
  local pause = string.match(verdict or '', '%d+')
  if not pause then
    local left = attempts
    for delay in string.gmatch(delays, '%d+') do
      pause, left = left > 0 and delay or pause, left - 1
    end
  end
  if pause then
    return now + tonumber(pause)
  end
  -- The jitter also parts a job that crashes its worker from those that ran beside it.
  pause = math.min(first_backoff * 2 ^ math.min(attempts - 1, 40), tonumber(max_backoff))
  return now + math.ceil(pause * (1 + math.random()) / 2)
end

-- When to offer a job that this worker cannot decode to a newer worker, without using an attempt.
-- False once the deploy that brought the job must be over.
function next_offer(id)
  local age, longest = now - tonumber(string.match(id, '^%d+')), tonumber(max_backoff)
  return age < 10 * longest and now + math.ceil(math.max(age / 10, tonumber(first_backoff)))
end

function fail(job, reason, verdict)
  job.attempts, job.reason = job.attempts + 1, reason
  if verdict == 'hopeless' or job.attempts >= max_attempts then
    add_to(dead, now, job)
    return 'dead'
  end
  add_to(backoff, retry_time(job.attempts, verdict), job)
  return 'retried'
end

local function is_needed_by(group, id)
  return is_before(group.delivered, position(id))
    or (group.pending > 0 and #redis.call('XPENDING', stream, group.name, id, id, '1') > 0)
end

-- From this many entries on, it pays to treat them as a range.
MANY = 16

local function delete_unneeded(ids, newest)
  local groups = groups_of(stream, true)
  local kept = newest and #ids >= MANY and first_kept(groups, 0)
  if kept and is_before(position(newest), kept) and not select(2, trim_to(kept)) then
    return
  end
  for _, group in ipairs(groups) do
    if group.name ~= group_name then
      local unneeded = {}
      for _, id in ipairs(ids) do
        if not is_needed_by(group, id) then
          unneeded[#unneeded + 1] = id
        end
      end
      ids = unneeded
    end
  end
  if #ids > 0 then
    redis.call('XDEL', stream, unpack(ids))
  end
end

-- Acknowledges entries, deletes those that are of no more use, and gives the number that were
-- pending. `newest` is the last of them, if that is known.
function finish(key, ids, newest)
  if #ids == 0 then
    return 0
  end
  local count = redis.call('XACK', key, group_name, unpack(ids))
  if key ~= stream then
    redis.call('XDEL', key, unpack(ids))
  elseif retention == 0 and count == #ids and longest_retention(0) == 0 then
    -- One that was not pending may be due to be delivered again. The next trim sorts them out.
    delete_unneeded(ids, newest)
  end
  return count
end
