-- Moves a group back, and never forward, which would skip jobs.
-- KEYS: the queue's, the group's
-- ARGV: the group's name, the first entry, the retention in ms
-- Reply: 0 if the queue has no retention, or else 1
-- Includes: queue/lua/admin/known_group.lua

local from, retention = next_arguments(2)
if longest_retention(tonumber(retention)) == 0 then
  return 0
end
ensure_group(stream)
local first = redis.call('XRANGE', stream, from, '+', 'COUNT', 1)[1]
if first then
  local at = position(first[1])
  if not is_before(group_in(stream).delivered, at) then
    local before = at.serial > 0 and entry_id({ millis = at.millis, serial = at.serial - 1 })
      or string.format('%d-%d', at.millis - 1, 2 ^ 52)
    redis.call('XGROUP', 'SETID', stream, group_name, before)
    -- That alone wakes no reader.
    interrupt_reads(wakeups, group_name)
    interrupt_reads(tracked_wakeups, group_name)
  end
end
return 1
