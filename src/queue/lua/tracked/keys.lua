-- The keys of tracked jobs, which live beside the stream.
--
-- An enqueue must reach every group without knowing their names. So all groups share these keys,
-- and each field or member that belongs to a group begins with the group's number.
--
-- KEYS: the tracked jobs'
-- Includes: queue/lua/shared/queue.lua
-- Exports: tracked, ended, FIRST_GROUP, upkeep, COPYING, ADMITTING, DELETING, number_seen_by, is_paused
-- Exports: starting_with, first_position, PLAIN_RANK

tracked = {}
tracked.state, tracked.groups, tracked.records, tracked.bodies, tracked.index = next_keys(5)
tracked.active, tracked.shared, tracked.unique, tracked.batches = next_keys(4)
ended = next_job_set()

-- Stands for the group that will be created first.
FIRST_GROUP = ''

-- What is left to do for new and deleted groups, by their numbers: see upkeep.lua.
upkeep = redis.call('HGET', tracked.state, 'upkeep')
upkeep = upkeep and cjson.decode(upkeep) or {}
COPYING, ADMITTING, DELETING = 'copying ', 'admitting', 'deleting'

-- The group's number, or false. A group that is not there yet sees the jobs kept for the first.
function number_seen_by(name)
  return redis.call('HGET', tracked.groups, name) or redis.call('HGET', tracked.groups, FIRST_GROUP)
end

function is_paused(name)
  return redis.call('HEXISTS', tracked.state, 'paused:' .. name) == 1
end

-- The bounds of the members that begin with `prefix`. All members are ASCII.
function starting_with(prefix)
  return '(' .. prefix, '(' .. prefix .. '\255'
end

-- The position of the group's first job in `state`, or nil. For jobs that have ended, give their `key`.
function first_position(number, state, key)
  local from, to = starting_with(number .. ' ' .. state .. ' ')
  local member = redis.call('ZRANGEBYLEX', key or tracked.index, from, to, 'LIMIT', '0', '1')[1]
  return member and string.match(member, '(%S+) %S+$')
end

-- A lower rank goes first. This is the rank of priority 0, which plain jobs have.
PLAIN_RANK = '32767'
