-- Reply: 1 if there was such a dead letter, 0 if not, or nil if another job has its unique key

local id = next_arguments(1)
local letter = job_in(dead, id)
if not letter then
  return 0
elseif not requeue(letter) then
  return false
end
commit()
remove_from(dead, id)
count_retries()
return 1
