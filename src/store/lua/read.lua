-- An MGET that tells the time, and leaves out entries that would make the reply large.
-- KEYS: entries, then small keys
-- ARGV: the number of entries, the most bytes of one, the most bytes of all
-- Reply: {the time in ms, {for each key its value, nil, or the size of an entry that was left out}}
-- Includes: client/clock.lua, store/lua/sizes.lua

local entries, largest, budget = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local values, wanted, positions = {}, {}, {}
for i, key in ipairs(KEYS) do
  local size = i <= entries and size_of(key)
  -- The small keys serve only to check entries, so a call that returns none does without them.
  if size == 0 or not size and not wanted[1] then
    values[i] = false
  elseif size and (size > largest or size > budget) then
    values[i] = size
  else
    budget = budget - (size or 0)
    wanted[#wanted + 1], positions[#positions + 1] = key, i
  end
end
if wanted[1] then
  for i, value in ipairs(redis.call('MGET', unpack(wanted))) do values[positions[i]] = value end
end
local _, now = read_clock()
return { now, values }
