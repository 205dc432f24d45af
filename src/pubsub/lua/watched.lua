-- Reads or changes a watched value.
-- KEYS: the value, a hash with the fields `format` and `value`. Its name is also its channel.
-- ARGV: 'get' and the most bytes to return; or 'remove'; or 'set' or 'set_if_absent', and the new value;
--       or 'replace', the new value and the one that must be there
-- Reply: { whether the format is known, whether it was changed, for 'get' that value, or its size
--        if it is larger }

local key, step = KEYS[1], ARGV[1]
local kind = redis.call('TYPE', key).ok
local exists = kind ~= 'none'
if exists and (kind ~= 'hash' or redis.call('HGET', key, 'format') ~= '1') then
  return { 0, 0, false }
end
if step == 'get' then
  local size = redis.call('HSTRLEN', key, 'value')
  if size > tonumber(ARGV[2]) then
    return { 1, 0, size }
  end
  return { 1, 0, redis.call('HGET', key, 'value') }
end

local is_change = step == 'set'
  or step == 'set_if_absent' and not exists
  or step == 'remove' and exists
  or step == 'replace' and redis.call('HGET', key, 'value') == ARGV[3]
if is_change then
  -- First, so that a user who may not publish changes nothing. Watchers read after the script.
  redis.call('PUBLISH', key, '')
  if step == 'remove' then
    redis.call('DEL', key)
  else
    redis.call('HSET', key, 'format', '1', 'value', ARGV[2])
  end
end
return { 1, is_change and 1 or 0, false }
