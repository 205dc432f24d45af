-- Opens a waiting room.
--
-- Its deadlines are by a clock of its own, in milliseconds. That never goes back, and while there is a
-- line it stands still when nobody calls. So neither an outage nor a step of Redis's clock costs a place.
--
-- KEYS: 1 the state, a hash:
--           v  1                       t, k  Redis's time and the room's at the last call
--           n  the callers' capacity   o     the capacity that was set in its place
--           e  how many have entered   s     the last second that is in the log
--           m  how many the line has let in, over   p  milliseconds
--           x  when the keys were last prolonged
--       2 those inside, by deadline    3 those who wait, in order    4 those who wait, by deadline
--       5 the log: for each recent second in which somebody entered, how many had entered before
-- Reply: nil if the format is unknown
-- Includes: client/clock.lua, lua/common.lua
-- Exports: state_key, inside, line, deadlines, log, state, waiting, now, elapsed, clock

-- Instances that know of a line call every second.
local LONGEST_SILENCE = 3000

state_key, inside, line, deadlines, log = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local stored = redis.pcall('HGETALL', state_key)
if stored.err and string.find(stored.err, 'WRONGTYPE', 1, true) then
  return false
elseif stored.err then
  stored = redis.call('HGETALL', state_key)
end
state = by_name(stored)
if stored[1] and state.v ~= '1' then
  return false
end
for name, value in pairs(state) do
  state[name] = tonumber(value)
end

local _
_, now = read_clock()
waiting = redis.call('ZCARD', line)
elapsed = math.max(now - (state.t or now), 0)
if waiting > 0 then
  elapsed = math.min(elapsed, LONGEST_SILENCE)
end
clock = (state.k or now) + elapsed
