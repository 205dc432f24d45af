-- Gives schedules earlier ticks after the clock has been set back. Without any, it ends the rewind.
-- KEYS: the queue's, the schedules'
-- ARGV: for each schedule its name, its tick as it was read, and the new one
-- Reply: nil
-- Includes: queue/lua/schedule/keys.lua

if #ARGV == 0 then
  redis.call('UNLINK', clock_key)
  note_time()
end
while arguments_taken < #ARGV do
  local name, tick, earlier = next_arguments(3)
  if tonumber((redis.call('ZSCORE', schedules.order, name))) == tonumber(tick) then
    redis.call('ZADD', schedules.order, earlier, name)
  end
end
