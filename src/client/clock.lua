-- Exports: read_clock

-- Redis's time since 1970, in microseconds and in whole milliseconds. Both are exact as Lua numbers.
function read_clock()
  local time = redis.call('TIME')
  local micros = time[1] * 1000000 + time[2]
  return micros, (micros - micros % 1000) / 1000
end
