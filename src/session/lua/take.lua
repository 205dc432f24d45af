-- Removes a field if it still has the value that the caller has decoded.
-- KEYS: the session
-- ARGV: the verifier that it must hold, the field, the expected value
-- Reply: {'done', nil}, {'lost', nil}, or {'changed', the present value or nil}
local key, name = KEYS[1], ARGV[2]
local held = redis.call('HMGET', key, 's', 'n', name)
if held[1] ~= ARGV[1] then
  return { 'lost', false }
end
if held[3] ~= ARGV[3] then
  return { 'changed', held[3] }
end
redis.call('HDEL', key, name)
local size = (tonumber(held[2]) or 0) - (#name - 1) - #held[3]
redis.call('HSET', key, 'n', string.format('%d', size))
return { 'done', false }
