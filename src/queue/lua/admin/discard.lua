-- Deletes a dead letter.
-- KEYS: the queue's, the group's
-- ARGV: the group's name, the job's ID
-- Reply: 1 if there was such a dead letter
-- Includes: queue/lua/admin/known_group.lua

local id = next_arguments(1)
redis.call('HDEL', dead_tracked, id)
return remove_from(dead, id)
