-- KEYS: those of the preludes. ARGV: 2, 3 the first and the last rank
-- Reply: for each dead letter its ID, the time of death in ms, its attempts, the reason, its body

local letters = {}
local page = redis.call('ZRANGE', dead.order, ARGV[2], ARGV[3], 'WITHSCORES')
for i = 1, #page, 2 do
  local job = shelved_job(dead, page[i])
  if job then
    letters[#letters + 1] = { job.id, tonumber(page[i + 1]), job.attempts, job.reason, job.body }
  end
end
return letters
