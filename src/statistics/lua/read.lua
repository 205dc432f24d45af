-- Reads the minutes of the last hour, as add.lua has stored them.
-- KEYS: the hour
-- ARGV: the letters of the lists to read
-- Reply: for each letter, the names and counts of all those minutes in a row
-- Includes: client/clock.lua, lua/common.lua

local _, now = read_clock()
local too_old, lists = math.floor(now / 60000) - 60, {}

for letter in string.gmatch(ARGV[1], '.') do
  local fields, kept = {}, {}
  for slot = 0, 59 do fields[slot + 1] = letter .. digits(slot) end
  for _, value in ipairs(redis.call('HMGET', KEYS[1], unpack(fields))) do
    local minute, counts = string.match(value or '', '^(%d+) (.*)$')
    if minute and tonumber(minute) > too_old then kept[#kept + 1] = counts end
  end
  lists[#lists + 1] = table.concat(kept, ' ')
end
return lists
