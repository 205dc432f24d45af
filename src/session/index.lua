-- Keeps a user's sessions: a sorted set of 'grant:session', and of '?grant' for sign-ins under way.
-- The score is the Unix millisecond after which the member is of no use.
-- KEYS: the index
-- ARGV: 'begin', unique text, lifetime in milliseconds
--     | 'confirm', grant, lifetime in milliseconds, member
--     | 'cancel' (all sign-ins under way)
-- Reply: to 'begin' the grant, which sorts by time; to 'confirm' 1, or 0 if it was cancelled;
--   to 'cancel' the members from before
local key, action = KEYS[1], ARGV[1]
if action == 'cancel' then
  local members = redis.call('ZRANGE', key, 0, -1)
  for _, member in ipairs(members) do
    if string.sub(member, 1, 1) == '?' then
      redis.call('ZREM', key, member)
    end
  end
  return members
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local member, reply
if action == 'begin' then
  reply = string.format('%d%06d%s', time[1], time[2], ARGV[2])
  member = '?' .. reply
elseif redis.call('ZREM', key, '?' .. ARGV[2]) == 1 then
  member, reply = ARGV[4], 1
else
  return 0
end
redis.call('ZADD', key, string.format('%d', now + ARGV[3]), member)
redis.call('ZREMRANGEBYSCORE', key, '-inf', string.format('%d', now))
local latest = redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]
redis.call('PEXPIREAT', key, string.format('%d', latest))
return reply
