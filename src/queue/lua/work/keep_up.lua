-- Takes a bounded number of the steps in tracked/upkeep.lua.
-- KEYS: the queue's, the tracked jobs'
-- ARGV: none
-- Reply: 1 if there is more upkeep to do
-- Includes: queue/lua/tracked/upkeep.lua

if not next(upkeep) then
  return 0
end
-- Changes nothing, but lets the script go on when memory is full.
redis.call('HDEL', tracked.state, '')
while next(upkeep) and has_budget() do
  take_step()
end
commit()
save_upkeep()
remove_if_unused()
return next(upkeep) and 1 or 0
