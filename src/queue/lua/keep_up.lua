-- Reply: 1 if there is more upkeep to do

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
