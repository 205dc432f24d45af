-- Adds items.
-- KEYS: for each item, its live shard and the shard that a rebuild may be filling
-- ARGV: the items' seeds, joined
-- Reply: for each item 1 (recorded), MISSING (no live shard) or UNKNOWN
-- Includes: bloom/lua/bitmap.lua

local replies = {}
for index = 1, #KEYS / 2 do
  local live, staged = open(KEYS[2 * index - 1]), open(KEYS[2 * index])
  if live == UNKNOWN or staged == UNKNOWN then
    replies[index] = UNKNOWN
  else
    -- A missing shard stays missing: one with only the latest items would deny the others.
    if live ~= MISSING then
      redis.call('BITFIELD', KEYS[2 * index - 1], fields(live, ARGV[1], index, true))
    end
    if staged ~= MISSING then
      redis.call('BITFIELD', KEYS[2 * index], fields(staged, ARGV[1], index, true))
    end
    replies[index] = live == MISSING and MISSING or 1
  end
end
return replies
