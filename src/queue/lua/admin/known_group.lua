-- Refuses a mistyped group. A queue without groups keeps its jobs for the first, so any name can
-- ask about them.
-- Includes: queue/lua/shared/group.lua
-- Exports: group

group = group_in(stream)
if not group and #groups_of(stream) > 0 then
  return redis.error_reply('UNKNOWNGROUP there is no such group')
end
