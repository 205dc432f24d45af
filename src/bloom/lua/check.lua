-- Looks items up.
-- KEYS: the live shard of each item
-- ARGV: the items' seeds, joined
-- Reply: for each item 0 (absent), 1 (perhaps present), MISSING or UNKNOWN
-- Includes: bloom/lua/bitmap.lua

local replies = {}
for index, key in ipairs(KEYS) do
  local shard = open(key)
  if type(shard) == 'table' then
    replies[index] = math.min(unpack(redis.call('BITFIELD_RO', key, fields(shard, ARGV[1], index, false))))
  else
    replies[index] = shard
  end
end
return replies
