-- Ends a session. A marker stays for a while, so that slow requests learn that it has ended.
-- KEYS: the session. Its name is also the channel on which its end is announced.
-- ARGV: the format, the user it must belong to ('' for any), how long the marker stays in
--   milliseconds, the most bytes of fields to delete, how long the marker of a provisional session stays
-- Reply: {1 if it was ended, 0 if there was none, -1 if its format is unknown; its user; its grant;
--   the bytes of fields that are left for another call to delete}
-- Includes: client/clock.lua, session/lua/fields.lua

local key, format = KEYS[1], ARGV[1]
local held = redis.call('HMGET', key, 's', 'u', 'g', 'n')
if held[1] and string.sub(held[1], 1, #format) ~= format then
  return { -1, false, false, 0 }
end
local has_ended = held[1] == format
if not held[1] or (not has_ended and ARGV[2] ~= '' and held[2] ~= ARGV[2]) then
  return { 0, false, false, 0 }
end

-- The key is never deleted: in a slot that is moving, it could not be written again.
if not has_ended then
  local now = read_clock()
  -- With PEXPIRE as its first write, the script also runs when Redis is out of memory.
  redis.call('PEXPIRE', key, string.sub(held[1], -1) == '?' and ARGV[5] or ARGV[3])
  redis.call('HSET', key, 's', format, 'r', string.format('%d', now))
  redis.call('HDEL', key, 't', 'p', 'u', 'g', 'l', 'k')
  -- If the user may not publish, long connections find out at their next check.
  redis.pcall('PUBLISH', key, '')
end
local left = tonumber(held[4]) or 0
if left <= tonumber(ARGV[4]) then
  delete_fields(key, function(name) return name ~= 's' and name ~= 'r' end)
  left = 0
end
return { has_ended and 0 or 1, held[2], held[3], left }
