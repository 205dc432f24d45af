-- The time of this call, and short names for what the limiter's scripts use most.
-- Includes: client/clock.lua
local ceil, floor, min, max = math.ceil, math.floor, math.min, math.max
local format, match, tonumber = string.format, string.match, tonumber

local now_micros, now = read_clock()
local micros = now_micros % 1e6
local seconds, nanos = (now_micros - micros) / 1e6, micros * 1000
