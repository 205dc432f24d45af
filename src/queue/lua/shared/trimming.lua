-- Trims the queue's stream.
-- Includes: queue/lua/shared/queue.lua
-- Exports: trim

-- Removes the entries that no group needs and that are older than `retention`, and the gaps among
-- them. Gives the number of entries, and whether more are left for another call.
function trim(retention)
  local groups = groups_of(stream)
  if #groups == 0 then
    return 0, false
  end
  local kept, passed = first_kept(groups, retention), 0
  for _, gap in ipairs(redis.call('ZRANGE', cancelled, '0', digits(MAX_MOVES - 1))) do
    passed = passed + (is_before(position(gap), kept) and redis.call('ZREM', cancelled, gap) or 0)
  end
  local trimmed, has_more = trim_to(kept)
  return trimmed, has_more or passed == MAX_MOVES
end
