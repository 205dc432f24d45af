-- Checks a board, and finds its members.
--
-- A board is two keys. `ranks` is a sorted set in which the best score is the lowest. Each element
-- is a serial number of 12 hex digits followed by the member, so on equal scores the earlier comes
-- first. `members` is a hash of `format`, the last `serial`, and for each member `m:<member>` (its
-- serial number) and perhaps `d:<member>` (its data).
-- Includes: client/clock.lua
-- Exports: OK, OTHER_PERIOD, UNKNOWN, OTHER_RULES, TORN, OUT_OF_RANGE, EXPIRED, SERIAL_DIGITS, now
-- Exports: is_other_period, inspect, find, shared_rank

OK, OTHER_PERIOD, UNKNOWN, OTHER_RULES, TORN, OUT_OF_RANGE, EXPIRED = 0, 1, 2, 3, 4, 5, 6
SERIAL_DIGITS = 12

local clock
function now()
  clock = clock or select(2, read_clock())
  return clock
end

-- The caller works out the period from a guess at this server's clock.
function is_other_period(from, to)
  return from ~= '' and (now() < tonumber(from) or now() >= tonumber(to))
end

-- Gives OK, or why the board cannot be used.
function inspect(ranks, members, format)
  local ranks_type, members_type = redis.call('TYPE', ranks).ok, redis.call('TYPE', members).ok
  if ranks_type ~= 'zset' and ranks_type ~= 'none' then return UNKNOWN end
  if members_type == 'none' then return ranks_type == 'none' and OK or TORN end
  local stored = members_type == 'hash' and redis.call('HGET', members, 'format')
  if stored == format then return OK end
  return stored and string.sub(stored, 1, 2) == '1:' and OTHER_RULES or UNKNOWN
end

-- Gives the member's element and stored score, if it is on the board.
function find(ranks, members, member)
  local serial = redis.call('HGET', members, 'm:' .. member)
  local element = serial and serial .. member
  local score = element and redis.call('ZSCORE', ranks, element)
  if score then return element, tonumber(score) end
end

function shared_rank(ranks, score)
  return redis.call('ZCOUNT', ranks, '-inf', string.format('(%d', score)) + 1
end
