-- Moves schedules on to their next ticks and enqueues their jobs. Every worker may try. Only the
-- first finds the schedule as it was read.
-- KEYS: the queue's, the tracked jobs', the schedules'
-- ARGV: for each schedule its name, its digest, the tick, the next tick, 1 to enqueue a job, and
--       what `next_new_job` takes
-- Reply: for each schedule 'added', 'duplicate', 'missed', 'full' or 'changed'. It may stop short.
-- Includes: queue/lua/tracked/adding.lua, queue/lua/schedule/keys.lua

local replies, advanced = {}, {}
while arguments_taken < #ARGV and has_budget() do
  -- `next_tick` is '' after the last one.
  local name, digest, tick, next_tick, enqueues = next_arguments(5)
  local new, outcome = next_new_job(), 'changed'
  if tonumber((redis.call('ZSCORE', schedules.order, name))) == tonumber(tick)
    and string.sub(redis.call('HGET', schedules.records, name) or '', DIGEST_SIZE + 1, 2 * DIGEST_SIZE) == digest then
    local reply = enqueues == '1' and add(new, now, '')
    outcome = not reply and 'missed' or reply == 'full' and reply or string.find(reply, '^=') and 'duplicate' or 'added'
    -- The tick stays due until the backlog has room for it.
    advanced[name] = outcome ~= 'full' and next_tick or nil
  end
  replies[#replies + 1] = outcome
end
commit()
note_time()
for name, next_tick in pairs(advanced) do
  redis.call('HDEL', schedule_errors, name)
  if next_tick == '' then
    remove_from(schedules, name)
  else
    redis.call('ZADD', schedules.order, next_tick, name)
  end
end
return replies
