-- Ends a batch and gives the lease back.
-- KEYS: the writes, the waiting keys, the failed keys, the last version, the lease
-- ARGV: token, then for each write its key and the version that was written, or '' if it failed
-- Reply: how many keys are pending, or nil if the lease was lost

local writes, waiting, failed = KEYS[1], KEYS[2], KEYS[3]
if redis.call('GET', KEYS[5]) ~= ARGV[1] then return false end
redis.call('DEL', KEYS[5])

local time = redis.call('TIME')
local present = math.max(time[1] * 1000000 + time[2], tonumber(redis.call('GET', KEYS[4])) or 0)
for i = 2, #ARGV, 2 do
  local key, version = ARGV[i], ARGV[i + 1]
  redis.call('ZREM', waiting, key)
  redis.call('ZREM', failed, key)
  if version == '' then
    redis.call('ZADD', failed, present, key)
  elseif string.sub(redis.call('HGET', writes, key) or '', 1, #version + 1) == version .. ':' then
    redis.call('HDEL', writes, key)
  else
    -- Written again meanwhile.
    redis.call('ZADD', waiting, version + 1, key)
  end
end
return redis.call('HLEN', writes)
