-- The time of this call, and short names for what the limiter's scripts use most.
-- Includes: client/clock.lua, rate_limit/lua/steps.lua
-- Exports: ceil, floor, min, max, format, match, now_micros, now, seconds
-- Exports: nanos

ceil, floor, min, max = math.ceil, math.floor, math.min, math.max
format, match = string.format, string.match

now_micros, now = read_clock()
local micros = now_micros % 1e6
seconds, nanos = (now_micros - micros) / 1e6, micros * 1000
