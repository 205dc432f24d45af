-- Adds the tracked jobs that the keys and arguments have left, and gives `replies`. See
-- enqueue_tracked.lua.
-- Includes: queue/lua/tracked/adding.lua
-- Exports: replies

replies = {}
local seen = {}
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
