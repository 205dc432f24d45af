-- Begins, keeps or ends a relay's turn. A token is the relay's ID, a dot, and the number of its turn.
-- KEYS: the queue's, the outbox's
-- ARGV: the outbox's name, the token, the operation, the lease in ms
--         claim      takes the turn if it is free, or tells its holder to look once more
--         renew      keeps it
--         set_aside  counts a row
--         finish     ends it and drops the receipt, unless another relay has asked meanwhile
--         leave      ends it while rows are left
-- Reply: the receipt if the relay has the turn after this, or else nil
-- Includes: queue/lua/outbox/keys.lua

local operation, lease = next_arguments(2)
lease = tonumber(lease)

local function is_free()
  local left = (tonumber((redis.call('HGET', turn_key, 'until'))) or 0) - now
  local own, own_number = string.match(token, '^(.*)%.(%d+)$')
  local other, number = string.match(holder or '', '^(.*)%.(%d+)$')
  -- Far more than a lease is left only after the clock was set back.
  return left <= 0 or left > 2 * lease or (own == other and tonumber(own_number) > tonumber(number))
end

if operation == 'claim' then
  if not is_free() then
    redis.call('HSET', turn_key, 'again', '1')
    return false
  end
  redis.call('HSET', turn_key, 'relay', token, 'until', digits(now + lease))
  redis.call('HDEL', turn_key, 'again')
  return redis.call('HGET', turn_key, 'receipt') or ''
elseif operation == 'set_aside' then
  count_rows('set_aside', 1)
end
if holder ~= token then
  return false
elseif operation == 'renew' then
  redis.call('HSET', turn_key, 'until', digits(now + lease))
elseif operation == 'leave' then
  redis.call('HDEL', turn_key, 'relay', 'until', 'again')
  return false
elseif operation == 'finish' and redis.call('HDEL', turn_key, 'again') == 0 then
  redis.call('UNLINK', turn_key)
  return false
end
return ''
