-- Creates a group, unless it exists.
-- KEYS: the queue's, the group's, the tracked jobs'
-- ARGV: the group's name
-- Reply: 1 if there is upkeep to do
-- Includes: queue/lua/shared/group.lua, queue/lua/tracked/groups.lua

-- Changes nothing, but lets the script go on when memory is full, as a worker's scripts do.
redis.call('XACK', stream, group_name, '0-0')
ensure_group(stream)
enrol(group_name)
return next(upkeep) and 1 or 0
