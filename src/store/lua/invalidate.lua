-- Deletes what makes entries of one shard valid.
-- KEYS: the purge log, then the keys to delete
-- ARGV: channel ('' to publish nothing), message, then the tags among the keys, as key suffixes
-- Reply: 1 if the caller must publish the message itself
-- Includes: lua/common.lua

local MAX_LOGGED = 4096
local log = KEYS[1]

-- Deleting comes first: after that a full server lets the script go on.
redis.call('DEL', unpack(KEYS, 2))

-- The log exists only while fills are in flight, which may yet name these tags.
local newest = #ARGV > 2 and tonumber(redis.call('ZREVRANGE', log, '0', '0', 'WITHSCORES')[2])
if newest then
  for i = 3, #ARGV do redis.call('ZADD', log, digits(newest + 1), ARGV[i]) end
  redis.call('ZREMRANGEBYRANK', log, '0', digits(-MAX_LOGGED - 1))
end
return ARGV[1] ~= '' and accepted(redis.pcall('PUBLISH', ARGV[1], ARGV[2])) and 0 or 1
