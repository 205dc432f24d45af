-- KEYS: 1 the list
-- ARGV: for each job, its bytes and the bound on backlog
-- Reply: for each job, 1 if it was added or 0 if the list is full

local length = redis.call('LLEN', KEYS[1])
local admitted, replies = {}, {}
for i = 1, #ARGV, 2 do
  local has_room = length + #admitted < tonumber(ARGV[i + 1])
  if has_room then
    admitted[#admitted + 1] = ARGV[i]
  end
  replies[#replies + 1] = has_room and 1 or 0
end
if #admitted > 0 then
  redis.call('RPUSH', KEYS[1], unpack(admitted))
end
return replies
