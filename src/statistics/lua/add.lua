-- Adds counts to the current minute of a name's hour.
-- The hour is a hash. A field is a list's letter and the minute modulo 60. Its value is the minute
-- since 1970, and then names with their counts, all separated by spaces.
-- KEYS: the hour
-- ARGV: the events, the refused clients and the quotas, each as names with their counts, or ''
-- Includes: client/clock.lua, lua/common.lua

local LETTERS, MOST_KEPT = { 'e', 'c', 'q' }, { 64, 32, 256 }
local _, now = read_clock()
local minute = math.floor(now / 60000)

for list, letter in ipairs(LETTERS) do
  if ARGV[list] ~= '' then
    local field = letter .. digits(minute % 60)
    local held_minute, held = string.match(redis.call('HGET', KEYS[1], field) or '', '^(%d+) (.*)$')
    local all = held_minute == digits(minute) and held .. ' ' .. ARGV[list] or ARGV[list]
    local names, sums = {}, {}
    for name, count in string.gmatch(all, '(%S+) (%d+)') do
      if not sums[name] then names[#names + 1] = name end
      sums[name] = (sums[name] or 0) + tonumber(count)
    end
    table.sort(names, function(a, b) return sums[a] > sums[b] end)
    local words = { digits(minute) }
    for i = 1, math.min(#names, MOST_KEPT[list]) do
      words[i + 1] = names[i] .. ' ' .. digits(sums[names[i]])
    end
    redis.call('HSET', KEYS[1], field, table.concat(words, ' '))
  end
end
redis.call('PEXPIRE', KEYS[1], '3600000')
