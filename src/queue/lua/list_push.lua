-- Adds jobs to a list queue.
-- KEYS: the list, the jobs that were set aside
-- ARGV: for each job its bytes and the bound on backlog
-- Reply: for each job, 1 if it was added or 0 if the list is full

local list, set_aside = KEYS[1], KEYS[2]
local length = redis.call('LLEN', list) + redis.call('LLEN', set_aside)
local admitted, replies = {}, {}
for i = 1, #ARGV, 2 do
  local job, max_backlog = ARGV[i], tonumber(ARGV[i + 1])
  local has_room = length + #admitted < max_backlog
  if has_room then
    admitted[#admitted + 1] = job
  end
  replies[#replies + 1] = has_room and 1 or 0
end
if #admitted > 0 then
  redis.call('RPUSH', list, unpack(admitted))
end
return replies
