-- Keeps a user's sessions: a sorted set of 'grant:session', and of '?grant' for sign-ins under way.
-- The member '!' bars the import of the user's sessions from tower-sessions.
-- The score is the Unix millisecond after which the member is of no use.
-- KEYS: the index
-- ARGV: 'begin', unique text, lifetime in milliseconds, how many members to sort the grant after
--     | 'confirm', grant, lifetime in milliseconds, member (may be repeated)
--     | 'import', member, lifetime in milliseconds
--     | 'bar', '', lifetime in milliseconds
-- Reply: to 'begin' the grant, which sorts after earlier ones; to 'confirm' 1, or 0 if it was cancelled;
--   to 'import' 1, or 2 if it was there already, or 0 if it is barred
-- Includes: client/clock.lua

local key, action = KEYS[1], ARGV[1]
local micros, now = read_clock()
local score, reply = string.format('%d', now + ARGV[3]), 1
if action == 'begin' then
  -- The clock may have stepped back since an earlier sign-in.
  for _, member in ipairs(redis.call('ZRANGE', key, '-' .. ARGV[4], '-1')) do
    local earlier = string.sub(string.match(member, '^%??(%d*)'), 1, 16)
    micros = math.max(micros, (tonumber(earlier) or 0) + 1)
  end
  reply = string.format('%d%s', micros, ARGV[2])
  redis.call('ZADD', key, score, '?' .. reply)
elseif action == 'import' then
  if redis.call('ZSCORE', key, ARGV[2]) then
    return 2
  elseif redis.call('ZSCORE', key, '!') then
    return 0
  end
  redis.call('ZADD', key, score, ARGV[2])
elseif action == 'bar' then
  -- This removes nothing. With it as its first write, the script also runs when Redis is out of memory.
  redis.call('ZREM', key, '')
  redis.call('ZADD', key, score, '!')
elseif redis.call('ZSCORE', key, '?' .. ARGV[2]) then
  -- With ZREM as its first write, the script also runs when Redis is out of memory.
  redis.call('ZREM', key, ARGV[4])
  -- The set is never emptied: in a slot that is moving, it could not be written again.
  redis.call('ZADD', key, score, ARGV[4])
  redis.call('ZREM', key, '?' .. ARGV[2])
else
  return redis.call('ZSCORE', key, ARGV[4]) and 1 or 0
end
-- Each call adds one member at most, so removing a few keeps up.
local expired = redis.call('ZRANGE', key, '-inf', string.format('%d', now), 'BYSCORE', 'LIMIT', '0', '32')
if #expired > 0 then
  redis.call('ZREM', key, unpack(expired))
end
local latest = redis.call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2]
redis.call('PEXPIREAT', key, string.format('%d', latest))
return reply
