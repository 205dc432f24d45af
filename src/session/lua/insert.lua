-- Sets a field unless it has a value.
-- KEYS: the session
-- ARGV: the verifier that it must hold, the field, the value, the size limit
-- Reply: {'done', nil}, {'present', the other value}, or {'lost' | 'too large', nil}
local key, name, value = KEYS[1], ARGV[2], ARGV[3]
local held = redis.call('HMGET', key, 's', 'n', name)
if held[1] ~= ARGV[1] then
  return { 'lost', false }
end
if held[3] then
  return { 'present', held[3] }
end
-- The mark before a name does not count.
local size = (tonumber(held[2]) or 0) + (#name - 1) + #value
if size > tonumber(ARGV[4]) then
  return { 'too large', false }
end
redis.call('HSET', key, name, value, 'n', string.format('%d', size))
return { 'done', false }
