-- The usual batch: scores without data for distinct members of one board that exists. Each command
-- covers all members, so their ranks are those after the whole batch.
-- KEYS: `ranks` and `members`
-- ARGV: the format, whether ties share a rank, the start and end of the period in ms (or ''), the
--   largest stored score, when the board expires in ms (or ''), each member's step (s, a or b) and
--   stored score packed as '<c1d'; then each member's field in `members`
-- Reply: for each member whether it changed, its stored score and its rank. Or nil, with nothing
--   written, for whatever update.lua has to look at.
-- Includes: leaderboard/lua/board.lua

local call, format, ranks, members = redis.call, string.format, KEYS[1], KEYS[2]
local count, limit, expires_at = #ARGV - 7, tonumber(ARGV[5]), ARGV[6]
if is_other_period(ARGV[3], ARGV[4]) or expires_at ~= '' and tonumber(expires_at) <= now() then
  return false
end
local serials = redis.pcall('HMGET', members, 'format', unpack(ARGV, 8))
if serials[1] ~= ARGV[1] then return false end
local names, elements = {}, {}
for i = 1, count do
  names[i] = string.sub(ARGV[i + 7], 3)
  elements[i] = (serials[i + 1] or '') .. names[i]
end
local olds = redis.pcall('ZMSCORE', ranks, unpack(elements))
if olds.err then return false end

local reply, moved = {}, {}
for i = 1, count do
  local step, new = struct.unpack('<c1d', ARGV[7], 9 * i - 8)
  local old = serials[i + 1] and tonumber(olds[i])
  if old and step == 'a' then
    new = new + old
  elseif old and step == 'b' and old < new then
    new = old
  end
  if new > limit or -new > limit then return false end
  olds[i], reply[3 * i - 2], reply[3 * i - 1], reply[3 * i] = old, new == old and 0 or 1, new, 0
  if new ~= old then moved[#moved + 1] = i end
end

if moved[1] then
  -- The first write is one that a full server refuses, and then it allows the rest.
  local serial = call('HINCRBY', members, 'serial', format('%d', #moved)) - #moved
  local fields, added, removed = {}, {}, {}
  for at, i in ipairs(moved) do
    local prefix = format('%012x', serial + at)
    if olds[i] then removed[#removed + 1] = elements[i] end
    elements[i] = prefix .. names[i]
    fields[2 * at - 1], fields[2 * at] = ARGV[i + 7], prefix
    added[2 * at - 1], added[2 * at] = format('%d', reply[3 * i - 1]), elements[i]
  end
  call('HSET', members, unpack(fields))
  call('ZADD', ranks, unpack(added))
  if removed[1] then call('ZREM', ranks, unpack(removed)) end
end
for i = 1, count do
  reply[3 * i] = ARGV[2] == '1' and shared_rank(ranks, reply[3 * i - 1]) or call('ZRANK', ranks, elements[i]) + 1
end
if expires_at ~= '' then
  call('PEXPIREAT', members, expires_at)
  call('PEXPIREAT', ranks, expires_at)
end
return reply
