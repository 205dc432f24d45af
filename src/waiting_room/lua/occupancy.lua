-- Counts the visitors, and may set the capacity for all instances.
-- KEYS: the room's
-- ARGV: nothing to count only, or the new capacity, or '' to go back to that of the callers
-- Reply: {those inside, those who wait, the capacity that was set or nil, that of the last caller or nil}
-- Includes: waiting_room/lua/state.lua

-- Above the longest that a visitor stays without asking.
local STATE_TTL = '90000000'

if ARGV[1] == '' then
  redis.call('HDEL', state_key, 'o')
  redis.call('PEXPIRE', state_key, STATE_TTL)
elseif ARGV[1] then
  redis.call('HSET', state_key, 'v', '1', 'o', ARGV[1])
  redis.call('PERSIST', state_key)
end
local live = '(' .. digits(clock)
local visitors = redis.call('ZCOUNT', inside, live, '+inf')
return { visitors, redis.call('ZCOUNT', deadlines, live, '+inf'), state.o or false, state.n or false }
