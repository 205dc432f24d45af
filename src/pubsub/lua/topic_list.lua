-- Lists the messages after an ID. Their bytes are left for a plain HMGET.
-- KEYS: the history
-- ARGV: the time to live, the ID, the most messages to list, the most bytes that they may have
-- Reply: {the ID before the first listed one, the listed IDs, their bytes, 1 if no more follow}
-- Includes: pubsub/lua/history.lua

local after, max_count, max_size = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])

local start = first_after(after)
local ids, total = {}, 0
for serial = start, math.min(last, start + max_count - 1) do
  local id, size = id_and_size(serial)
  if ids[1] and total + size > max_size then
    break
  end
  ids[#ids + 1], total = id, total + size
end
local previous = (after == 0 and start == 1) and 0 or id_and_size(start - 1)
return { previous, ids, total, start + #ids > last and 1 or 0 }
