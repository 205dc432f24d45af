-- Lets only the relay that has the turn enqueue, and notes its rows in the same step.
-- ARGV: 1 if the rows of the receipt have been removed; the IDs of the new rows, separated by spaces
-- Includes: queue/lua/outbox/keys.lua
-- Exports: note_rows

local are_removed, ids = next_arguments(2)
if holder ~= token then
  return redis.error_reply('OUSTED another relay has the turn')
end

function note_rows(replies)
  local rows, next_id = {}, string.gmatch(ids, '%S+')
  for _, reply in ipairs(replies) do
    local id = next_id()
    rows[#rows + 1] = reply ~= 'full' and reply ~= 'broken' and id or nil
  end
  if rows[1] then
    local earlier = are_removed == '0' and redis.call('HGET', turn_key, 'receipt') or ''
    redis.call('HSET', turn_key, 'receipt', earlier .. table.concat(rows, ' ') .. ' ')
    count_rows('relayed', #rows)
  end
  return replies
end
