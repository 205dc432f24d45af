-- One group's retries and dead letters.
-- KEYS: the group's
-- ARGV: the group's name
-- Includes: queue/lua/shared/queue.lua
-- Exports: group_name, retry_stream, backoff, dead, dead_tracked, reading_ahead, group_in, ensure_group
-- Exports: job_from, job_at, count_retries

group_name = next_arguments(1)
-- Retries run from the group's own stream, and wait in `backoff`.
retry_stream = next_keys(1)
backoff = next_job_set()
dead = next_job_set()
-- The records of the dead letters that were tracked jobs, and the workers that read ahead.
dead_tracked, reading_ahead = next_keys(2)

function group_in(key)
  for _, group in ipairs(groups_of(key)) do
    if group.name == group_name then
      return group
    end
  end
end

-- Gives the number of the group's pending entries.
function ensure_group(key)
  local group = group_in(key)
  if not group then
    redis.call('XGROUP', 'CREATE', key, group_name, '0', 'MKSTREAM')
  end
  return group and group.pending or 0
end

function job_from(entry)
  local fields = by_name(entry[2])
  local body = fields.job or '?' .. cjson.encode(entry[2])
  return { id = fields.id or entry[1], attempts = tonumber(fields.attempts) or 0, reason = '', body = body }
end

function job_at(key, id)
  local entry = redis.call('XRANGE', key, id, id)[1]
  return entry and job_from(entry)
end

-- Producers need this figure for the bound on backlog, and cannot name every group's keys.
function count_retries()
  local count = redis.call('ZCARD', backoff.order) + redis.call('XLEN', retry_stream)
  if count > 0 then
    redis.call('HSET', retrying, group_name, digits(count))
  else
    redis.call('HDEL', retrying, group_name)
  end
end
