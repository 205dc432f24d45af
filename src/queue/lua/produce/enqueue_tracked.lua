-- Adds tracked jobs.
-- KEYS: the queue's, the tracked jobs', then each deduplication key
-- ARGV: for each job: what `next_new_job` takes, when it is due, its deduplication key's ttl in ms
--       or '', and its batch or ''
-- Reply: as that of the plain enqueue. With many groups it may stop short, and the other jobs must
--        then be sent again.
-- Includes: queue/lua/tracked/adding.lua

local replies, seen = {}, {}
while arguments_taken < #ARGV and has_budget() do
  local new = next_new_job()
  local when, ttl, batch_id = next_arguments(3)
  local key = ttl ~= '' and next_keys(1)
  local original = key and (seen[key] and seen[key].id or redis.pcall('GET', key))
  local reply
  if original then
    reply = type(original) == 'table' and 'broken' or '=' .. original
  else
    new.has_delay = is_delay(when)
    reply = add(new, due_time(when), batch_id)
    if key and reply ~= 'full' then
      seen[key] = { id = string.match(reply, '[^=]+'), ttl = ttl }
    end
  end
  replies[#replies + 1] = reply
end
commit()
for key, job in pairs(seen) do
  redis.call('SET', key, job.id, 'PX', job.ttl)
end
return replies
