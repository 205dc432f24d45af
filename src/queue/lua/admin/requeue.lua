-- Requeues one dead letter.
-- KEYS: the queue's, the group's, the tracked jobs'
-- ARGV: the group's name, the job's ID
-- Reply: 1 if there was such a dead letter, 0 if not, or nil if another job has its unique key
-- Includes: queue/lua/admin/known_group.lua, queue/lua/tracked/requeuing.lua

local id = next_arguments(1)
local letter = job_in(dead, id)
if not letter then
  return 0
elseif not requeue(letter) then
  return false
end
commit()
remove_from(dead, id)
announce_first(backoff)
count_retries()
return 1
