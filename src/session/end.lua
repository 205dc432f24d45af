-- Ends a session. What is left for a while tells slow requests that they were overtaken.
-- KEYS: the session
-- ARGV: the format, the user it must belong to ('' for any), how long the marker stays in milliseconds
-- Reply: {1 if it was ended, 0 if there was none, -1 if its format is unknown; its user; its grant}
local key, format = KEYS[1], ARGV[1]
local held = redis.call('HMGET', key, 's', 'u', 'g')
if held[1] and string.sub(held[1], 1, #format) ~= format then
  return { -1, false, false }
end
if not held[1] or held[1] == format or (ARGV[2] ~= '' and held[2] ~= ARGV[2]) then
  return { 0, false, false }
end
local time = redis.call('TIME')
-- With PEXPIRE as its first write, the script also runs when Redis is out of memory.
-- The key is never deleted: in a slot that is moving, it could not be written again.
redis.call('PEXPIRE', key, ARGV[3])
for _, name in ipairs(redis.call('HKEYS', key)) do
  if name ~= 's' then
    redis.call('HDEL', key, name)
  end
end
redis.call('HSET', key, 's', format, 'r', string.format('%d', time[1] * 1000000 + time[2]))
return { 1, held[2], held[3] }
