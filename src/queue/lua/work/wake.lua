-- Has the group's workers look at the queue again.
-- KEYS: the queue's
-- ARGV: the group's name; 1 for all of them, or 0 for one
-- Reply: nil
-- Includes: queue/lua/shared/queue.lua

local group_name, wakes_all = next_arguments(2)
if wakes_all == '1' then
  interrupt_reads(wakeups, group_name)
  interrupt_reads(tracked_wakeups, group_name)
else
  announce_due(now)
end
