-- Deletes all the keys that it is given, if the queue has just the groups that they were made for.
-- KEYS: the queue's, then all its others, and those of its groups
-- ARGV: the names of the groups
-- Reply: 1 if there was such a key, 0 if not, or nil if the groups have changed
-- Includes: queue/lua/shared/queue.lua

local groups = groups_of(stream)
for i = 1, math.max(#groups, #ARGV) do
  if ARGV[i] ~= (groups[i] and groups[i].name) then
    return false
  end
end
local existed = 0
for _, key in ipairs(KEYS) do
  existed = math.max(existed, redis.call('UNLINK', key))
end
return existed
