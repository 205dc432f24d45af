-- Exports: announce

local function is_forbidden(command, channel)
  local is_known, is_allowed = pcall(redis.acl_check_cmd, command, channel, '')
  return is_known and not is_allowed
end

-- Publishes a message between the notices of `client/subscription/origin.rs`, or without any if
-- `notices` is nil. Gives the command that Redis refused, if it did.
function announce(is_sharded, channel, message, notices, database)
  local hearers = notices and tonumber(redis.pcall('PUBLISH', notices, database .. ' ' .. channel)) or 0
  local command = is_sharded and 'SPUBLISH' or 'PUBLISH'
  local sent = redis.pcall(command, channel, message)
  -- Not every server has sharded channels. Where only the ACL forbids them, subscribers use them.
  if is_sharded and type(sent) == 'table' and not is_forbidden(command, channel) then
    command, sent = 'PUBLISH', redis.pcall('PUBLISH', channel, message)
  end
  if hearers > 0 then redis.pcall('PUBLISH', notices, ' ' .. channel) end
  return type(sent) == 'table' and command
end
