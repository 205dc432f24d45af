-- Requeues one bounded batch of dead letters.
-- KEYS: the queue's, the group's, the tracked jobs'
-- ARGV: the group's name, the latest time of death, the letters passed over so far
-- Reply: the number requeued; 1 if more are left up to the latest time of death; that time; and how
--        many letters have been passed over, because other jobs have their unique keys
-- Includes: queue/lua/admin/known_group.lua, queue/lua/tracked/requeuing.lua

-- The time is in ms, or 0 for now.
local latest, passed = next_arguments(2)
latest, passed = latest == '0' and digits(now) or latest, tonumber(passed)

local function letters(limit)
  return redis.call('ZRANGEBYSCORE', dead.order, '-inf', latest, 'LIMIT', digits(passed), digits(limit))
end

local moved, left = 0, {}
for _, id in ipairs(letters(MAX_MOVES)) do
  local letter = job_in(dead, id)
  if letter and not requeue(letter) then
    passed = passed + 1
  else
    left[#left + 1], moved = id, moved + (letter and 1 or 0)
  end
  spent = spent + (letter and #letter.body or 0)
  if not has_budget() then
    break
  end
end
commit()
for _, id in ipairs(left) do
  remove_from(dead, id)
end
announce_first(backoff)
count_retries()
return { moved, #letters(1), latest, passed }
