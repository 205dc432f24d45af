-- KEYS: the purge log, then the keys to delete
-- ARGV: channel ('' to publish nothing), message, then the tags among the keys, as key suffixes
-- Reply: nil

local MAX_LOGGED = 4096
local log = KEYS[1]

-- Deleting comes first: after that a full server lets the script go on.
redis.call('DEL', unpack(KEYS, 2))

-- The log exists only while fills are in flight, which may yet name these tags.
local newest = #ARGV > 2 and tonumber(redis.call('ZREVRANGE', log, 0, 0, 'WITHSCORES')[2])
if newest then
  for i = 3, #ARGV do redis.call('ZADD', log, newest + 1, ARGV[i]) end
  redis.call('ZREMRANGEBYRANK', log, 0, -MAX_LOGGED - 1)
end
if ARGV[1] ~= '' then redis.call('PUBLISH', ARGV[1], ARGV[2]) end
