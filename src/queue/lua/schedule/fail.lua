-- Notes why a worker cannot enqueue the next ticks of these schedules.
-- KEYS: the queue's, the schedules'
-- ARGV: for each schedule its name, the tick, and why
-- Reply: nil
-- Includes: queue/lua/schedule/keys.lua

while arguments_taken < #ARGV do
  local name, tick, reason = next_arguments(3)
  if tonumber((redis.call('ZSCORE', schedules.order, name))) == tonumber(tick) then
    redis.call('HSET', schedule_errors, name, tick .. ' ' .. reason)
  end
end
