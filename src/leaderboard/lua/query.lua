-- Reads a range of a board, and the entries of some members.
-- KEYS: `ranks` and `members`
-- ARGV: the format, the start and end of the period in ms (or ''), whether ties share a rank, the
--   bytes of data to read (0 for none), the serial numbers whose data the caller has (joined), the
--   first position of a range (from 0), its length, whether that position is relative to the first
--   of the members; then members
-- Reply: { status, the number of members (the time for OTHER_PERIOD), the range's entries, the
--   entries of those members who are on the board }, an entry being member, stored score, rank, and
--   its data, or its serial number if that is left to the caller
-- Includes: leaderboard/lua/board.lua

local ranks, members = KEYS[1], KEYS[2]
local shares_ranks, reads_data, is_relative = ARGV[4] == '1', ARGV[5] ~= '0', ARGV[9] == '1'
local budget, first, length = tonumber(ARGV[5]), tonumber(ARGV[7]), tonumber(ARGV[8])

if is_other_period(ARGV[2], ARGV[3]) then return { OTHER_PERIOD, now(), {}, {} } end
local status = inspect(ranks, members, ARGV[1])
if status ~= OK then return { status, 0, {}, {} } end

local is_known = {}
for at = 1, #ARGV[6], SERIAL_DIGITS do
  is_known[string.sub(ARGV[6], at, at + SERIAL_DIGITS - 1)] = true
end

local function entry(element, member, score, rank)
  if not reads_data then return { member, score, rank, false } end
  local serial = string.sub(element, 1, SERIAL_DIGITS)
  if budget <= 0 or is_known[serial] then return { member, score, rank, tonumber(serial, 16) } end
  local data = redis.call('HGET', members, 'd:' .. member)
  if data then budget = budget - #data end
  return { member, score, rank, data }
end

local count, range, found = redis.call('ZCARD', ranks), {}, {}
for index = 10, #ARGV do
  local element, score = find(ranks, members, ARGV[index])
  if element then
    local position = redis.call('ZRANK', ranks, element)
    found[#found + 1] = { position, element, ARGV[index], score }
  end
end
-- In the board's order, which shared ranks do not tell.
table.sort(found, function(a, b) return a[1] < b[1] end)
if is_relative then first = found[1] and found[1][1] + first or count end
for index, each in ipairs(found) do
  found[index] = entry(each[2], each[3], each[4], shares_ranks and shared_rank(ranks, each[4]) or each[1] + 1)
end

local last = first + length - 1
first = math.max(first, 0)
if first <= last and first < count then
  local rows = redis.call('ZRANGE', ranks, string.format('%d', first), string.format('%d', last), 'WITHSCORES')
  for index = 1, #rows / 2 do
    local score, rank, above = tonumber(rows[2 * index]), first + index, range[index - 1]
    if shares_ranks and not above then
      rank = shared_rank(ranks, score)
    elseif shares_ranks and above[2] == score then
      rank = above[3]
    end
    local element = rows[2 * index - 1]
    range[index] = entry(element, string.sub(element, SERIAL_DIGITS + 1), score, rank)
  end
end
return { OK, count, range, found }
