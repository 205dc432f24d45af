-- Adds to an integer field.
-- KEYS: the session
-- ARGV: the verifier that it must hold, the field, the amount, the size limit
-- Reply: {'done', the new value}, or {'lost' | 'too large' | 'overflow' | 'wrong type', nil}
local key, name = KEYS[1], ARGV[2]
local held = redis.call('HMGET', key, 's', 'n', name)
if held[1] ~= ARGV[1] then
  return { 'lost', false }
end
local before, old = tonumber(held[2]) or 0, held[3]

local sum = redis.pcall('HINCRBY', key, name, ARGV[3])
if type(sum) == 'table' then
  if string.find(sum.err, 'overflow', 1, true) then
    return { 'overflow', false }
  elseif string.find(sum.err, 'not an integer', 1, true) then
    return { 'wrong type', false }
  end
  -- Fails again, and in the form in which every server version reports a refusal.
  return redis.call('HINCRBY', key, name, ARGV[3])
end

-- Read as text, because a Lua number is not exact above 2^53.
local new = redis.call('HGET', key, name)
local size = before + #new + (old and -#old or #name - 1)
if size > before and size > tonumber(ARGV[4]) then
  if old then
    redis.call('HSET', key, name, old)
  else
    redis.call('HDEL', key, name)
  end
  return { 'too large', false }
end
redis.call('HSET', key, 'n', string.format('%d', size))
return { 'done', new }
