-- Lists the messages up to an ID, newest first. Their bytes are left for a plain HMGET.
-- KEYS: the history
-- ARGV: '', the ID, the most messages to list, the most bytes that they may have
-- Reply: {the listed IDs, their bytes}
-- Includes: pubsub/lua/history.lua

local start, max_count, max_size = first_after(tonumber(ARGV[2])) - 1, tonumber(ARGV[3]), tonumber(ARGV[4])
local ids, total = {}, 0
for serial = start, math.max(first, start - max_count + 1), -1 do
  local id, size = id_and_size(serial)
  if ids[1] and total + size > max_size then
    break
  end
  ids[#ids + 1], total = id, total + size
end
return { ids, total }
