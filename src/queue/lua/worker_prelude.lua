-- Goes after group_prelude.lua in the scripts of a worker.
-- ARGV: 2 the consumer; 3 the most attempts; 4, 5 the first and the longest back-off in ms;
--       6 the retention in ms; 7 a random seed
--
-- An entry is given to a group once. A job that must run again leaves the stream for the group's
-- own keys, so no other group sees the retry, and a worker that lost it has nothing to acknowledge.

local consumer, max_attempts, retention = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[6])
math.randomseed(tonumber(ARGV[7]))

-- Changes nothing. Redis lets a script that has begun to write go on when memory is full, and
-- workers must be able to drain a queue then. A replica refuses here, before anything else.
redis.call('XACK', stream, group_name, '0-0')

local function job_at(key, id)
  local entry = redis.call('XRANGE', key, id, id)[1]
  if not entry then
    return nil
  end
  local fields = by_name(entry[2])
  local body = fields.job or '?' .. cjson.encode(entry[2])
  return { id = fields.id or id, attempts = tonumber(fields.attempts) or 0, reason = '', body = body }
end

local function fail(job, reason, is_final)
  job.attempts, job.reason = job.attempts + 1, reason
  if is_final or job.attempts >= max_attempts then
    shelve(dead, now, job)
    return 'dead'
  end
  -- The jitter also parts a job that crashes its worker from those that ran beside it.
  local pause = math.min(ARGV[4] * 2 ^ math.min(job.attempts - 1, 40), tonumber(ARGV[5]))
  shelve(backoff, now + math.ceil(pause * (1 + math.random()) / 2), job)
  return 'retried'
end

local function is_needed_by(group, id)
  return group.name ~= group_name
    and (is_before(group.delivered, position(id))
      or (group.pending > 0 and #redis.call('XPENDING', stream, group.name, id, id, 1) > 0))
end

-- Acknowledges entries, and deletes those that are of no more use.
local function finish(key, ids)
  if #ids == 0 then
    return
  end
  redis.call('XACK', key, group_name, unpack(ids))
  if key == stream then
    if retention > 0 then
      return
    end
    for _, group in ipairs(groups_of(stream)) do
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
    redis.call('XDEL', key, unpack(ids))
  end
end

