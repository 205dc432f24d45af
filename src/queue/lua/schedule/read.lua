-- Reads schedules in the order of their next ticks, as many as one call may.
-- KEYS: the queue's, the schedules'
-- ARGV: the first and the last rank, 1 for only those that are due
-- Reply: the time; for each its name, next tick, definition, and why that tick failed or nil; the
--        tick of the first that was left out; the ms by which the clock has been set back
-- Includes: queue/lua/schedule/keys.lua

local first_rank, last_rank, only_due = next_arguments(3)
local page, rows, bytes = redis.call('ZRANGE', schedules.order, first_rank, last_rank, 'WITHSCORES'), {}, 0
for i = 1, #page, 2 do
  local tick = tonumber(page[i + 1])
  if bytes >= MAX_MOVED_BYTES or (only_due == '1' and tick > now) then
    return { now, rows, tick, step_back() }
  end
  local definition = redis.call('HGET', schedules.records, page[i]) or ''
  local failure = string.match(redis.call('HGET', schedule_errors, page[i]) or '', '^' .. digits(tick) .. ' (.*)')
  rows[#rows + 1], bytes = { page[i], tick, definition, failure or false }, bytes + #definition
end
return { now, rows, false, step_back() }
