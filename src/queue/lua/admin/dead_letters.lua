-- Reads a page of dead letters.
-- KEYS: the queue's, the group's
-- ARGV: the group's name, the first and the last rank
-- Reply: how many ranks are left for another call, since the letters before them were large;
--        and for each dead letter its ID, the time of death in ms, its attempts, the reason, its body
-- Includes: queue/lua/admin/known_group.lua

local first_rank, last_rank = next_arguments(2)
local letters, bytes = {}, 0
local page = redis.call('ZRANGE', dead.order, first_rank, last_rank, 'WITHSCORES')
for i = 1, #page, 2 do
  if bytes >= MAX_MOVED_BYTES then
    return { last_rank - first_rank + 1 - math.floor(i / 2), letters }
  end
  local job = job_in(dead, page[i])
  if job then
    letters[#letters + 1] = { job.id, tonumber(page[i + 1]), job.attempts, job.reason, job.body }
    bytes = bytes + #job.body
  end
end
return { 0, letters }
