-- The usual write: one field of each of several existing sessions.
-- KEYS: the sessions; one may appear several times
-- ARGV: for each key: the verifier that it must hold, the size limit, the name and the value
-- Reply: for each key 0, or -1 if the session is gone or has another ID, or -2 if it would be too large
local call, pcall, reply = redis.call, redis.pcall, {}
for i = 1, #KEYS do
  local key, name, value = KEYS[i], ARGV[4 * i - 1], ARGV[4 * i]
  local held = pcall('HMGET', key, 's', 'n', name)
  reply[i] = 0
  if held[1] ~= ARGV[4 * i - 3] then
    -- Any other refusal, such as a missing permission, is the same for every key: raise it.
    reply[i] = held.err and not string.find(held.err, 'WRONGTYPE', 1, true) and call('HMGET', key, 's') or -1
  else
    -- The mark before a name does not count.
    local growth = #value - (held[3] and #held[3] or 1 - #name)
    if growth == 0 then
      call('HSET', key, name, value)
    elseif growth > 0 and (tonumber(held[2]) or 0) + growth > tonumber(ARGV[4 * i - 2]) then
      reply[i] = -2
    else
      call('HSET', key, name, value, 'n', string.format('%d', (tonumber(held[2]) or 0) + growth))
    end
  end
end
return reply[2] and reply or reply[1]
