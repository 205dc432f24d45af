-- Reads sessions, and writes nothing.
-- KEYS: the sessions
-- ARGV: none
-- Reply: the time in microseconds, then for each key its PTTL and its names and values, joined by the
--   byte 255, which UTF-8 never holds. One string is quicker to send and to parse than many.
--   A key that is no hash gives the empty string.
local call, pcall, concat = redis.call, redis.pcall, table.concat
local time = redis.call('TIME')
local reply = { time[1] * 1000000 + time[2] }
for i, key in ipairs(KEYS) do
  local hash = pcall('HGETALL', key)
  -- Any other refusal, such as a missing permission, is the same for every key: raise it.
  if hash.err and not string.find(hash.err, 'WRONGTYPE', 1, true) then
    call('HGETALL', key)
  end
  reply[2 * i] = call('PTTL', key)
  reply[2 * i + 1] = concat(hash, '\255')
end
return reply
