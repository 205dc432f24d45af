-- Finishes jobs that one read gave to this worker, unless another worker now holds one of them.
-- KEYS: the queue's, the group's
-- ARGV: the worker's; 1 for retries; then the entries, in order
-- Reply: how many were finished
-- Includes: queue/lua/shared/worker.lua

local is_retry = next_arguments(1) == '1'
local key, ids = is_retry and retry_stream or stream, { next_arguments() }

local function pending_between(limit, holder)
  return redis.call('XPENDING', key, group_name, ids[1], ids[#ids], limit, holder)
end

-- It asks about each other worker or about each job, whichever are fewer.
local function may_finish()
  local holders = #ids >= MANY and redis.call('XPENDING', key, group_name)[4]
  if holders and #holders * 2 < #ids then
    for _, holder in ipairs(holders) do
      if holder[1] ~= consumer and pending_between('1', holder[1])[1] then
        return false
      end
    end
    return true
  end
  local held = 0
  for _, row in ipairs(pending_between(digits(MAX_MOVES), consumer)) do
    held = held + (row[1] == ids[held + 1] and 1 or 0)
  end
  return held == #ids
end

local finished = may_finish() and finish(key, ids, ids[#ids]) or 0
if is_retry then
  count_retries()
end
return finished
