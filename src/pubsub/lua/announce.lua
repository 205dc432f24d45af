-- Exports: announce

-- Publishes a message between the notices of `client/subscription/origin.rs`, or without any if
-- `notices` is nil. Gives the command that Redis refused, if it did.
function announce(is_sharded, channel, message, notices, database)
  local hearers = notices and tonumber(redis.pcall('PUBLISH', notices, database .. ' ' .. channel)) or 0
  local command = is_sharded and 'SPUBLISH' or 'PUBLISH'
  local sent = redis.pcall(command, channel, message)
  -- Redis 6.2 has no sharded channels.
  if is_sharded and type(sent) == 'table' and string.find(string.lower(sent.err), 'unknown', 1, true) then
    command, sent = 'PUBLISH', redis.pcall('PUBLISH', channel, message)
  end
  if hearers > 0 then redis.pcall('PUBLISH', notices, ' ' .. channel) end
  return type(sent) == 'table' and command
end
