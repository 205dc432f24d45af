-- Notes why a worker cannot enqueue the next ticks of these schedules.
-- Reply: nil

while arguments_taken < #ARGV do
  local name, tick, reason = next_arguments(3)
  if tonumber((redis.call('ZSCORE', schedules.order, name))) == tonumber(tick) then
    redis.call('HSET', schedule_errors, name, tick .. ' ' .. reason)
  end
end
