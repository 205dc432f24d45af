-- Trims by the caller's retention, which replaces a longer one that was asked for.
-- KEYS: the queue's
-- ARGV: the retention in ms
-- Reply: the number of entries removed, and whether more are left
-- Includes: queue/lua/shared/trimming.lua

local retention = tonumber((next_arguments(1)))
if longest_retention(retention) > retention then
  redis.call('UNLINK', retention_key)
  ask_for_retention(retention)
end
local trimmed, has_more = trim(retention)
return { trimmed, has_more and 1 or 0 }
