-- Reads sessions, and writes nothing.
-- KEYS: the sessions
-- ARGV: none
-- Reply: the time in microseconds, then for each key its PTTL and its HGETALL (0 if it is no hash)
local time = redis.call('TIME')
local reply = { time[1] * 1000000 + time[2] }
for i = 1, #KEYS do
  local hash = redis.pcall('HGETALL', KEYS[i])
  -- Any other refusal, such as a missing permission, is the same for every key: raise it.
  if hash.err and not string.find(hash.err, 'WRONGTYPE', 1, true) then
    redis.call('HGETALL', KEYS[i])
  end
  reply[2 * i] = redis.call('PTTL', KEYS[i])
  reply[2 * i + 1] = hash.err and 0 or hash
end
return reply
