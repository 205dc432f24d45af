-- Gives groups their numbers.
-- Includes: queue/lua/tracked/keys.lua
-- Exports: save_upkeep, rename_group, number_of, register, enrol

function save_upkeep()
  if next(upkeep) then
    redis.call('HSET', tracked.state, 'upkeep', cjson.encode(upkeep))
  else
    redis.call('HDEL', tracked.state, 'upkeep')
  end
end

function rename_group(from, to)
  for _, key in ipairs({ tracked.groups, tracked_backlog }) do
    local value = redis.call('HGET', key, from)
    if value then
      redis.call('HSET', key, to, value)
      redis.call('HDEL', key, from)
    end
  end
end

-- The number of a group that exists, or false if it has never had a tracked job.
function number_of(name)
  local number = redis.call('HGET', tracked.groups, name)
  if not number then
    number = redis.call('HGET', tracked.groups, FIRST_GROUP)
    if number then
      rename_group(FIRST_GROUP, name)
    end
  end
  return number
end

-- Numbers a group that has no number. It starts with the jobs that other groups have yet to finish.
function register(name)
  local number = digits(redis.call('HINCRBY', tracked.state, 'groups', '1'))
  redis.call('HSET', tracked.groups, name, number)
  -- A worker of version 0.2 needs it to tell a lost job from one that has gone to another worker.
  redis.call('HSETNX', tracked.state, 'since', digits(now))
  redis.call('HSET', tracked.state, 'format', '1')
  if redis.call('EXISTS', tracked.index) == 1 then
    upkeep[number] = COPYING
    save_upkeep()
  end
  return number
end

-- As `number_of`, and registers the group if there are tracked jobs for it to start with.
function enrol(name)
  return number_of(name)
    or redis.call('EXISTS', tracked.index) == 1 and redis.call('HGET', tracked.state, 'format') == '1' and register(name)
end
