-- Removes a worker that stops. One that still holds jobs stays, so that they are reclaimed.
-- KEYS: the queue's, the group's
-- ARGV: the worker's
-- Reply: the number of entries trimmed
-- Includes: queue/lua/shared/worker.lua, queue/lua/shared/trimming.lua

for _, key in ipairs({ stream, retry_stream }) do
  if group_in(key) and #redis.call('XPENDING', key, group_name, '-', '+', 1, consumer) == 0 then
    redis.call('XGROUP', 'DELCONSUMER', key, group_name, consumer)
    if key == stream then
      redis.call('HDEL', reading_ahead, consumer)
    end
  end
end
return (trim(longest_retention(retention)))
