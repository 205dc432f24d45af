-- Reads counters without their limits, which Redis does not hold. It changes nothing.
-- KEYS:  for each counter: its key, and that of a bucket's rate
-- ARGV:  for each counter: its letter, and its window in ms
-- Reply: for each counter: the ms until nothing is in use, or 0 if nothing is; the units in use, or -1
--        if they cannot be told
-- Includes: rate_limit/lua/now.lua, rate_limit/lua/algorithms/all.lua

local values, reply = redis.call('MGET', unpack(KEYS)), {}

for i = 1, #KEYS, 2 do
  local key, letter, left, used = KEYS[i], ARGV[i], 0, -1
  -- With no capacity, the room is minus the units in use.
  local rule = { capacity = 0, window = tonumber(ARGV[i + 1]) }
  local algorithm = builders[letter] and builders[letter]()
  local c = algorithm and algorithm.read(key, values[i], rule)
  if c and letter == 't' then
    algorithm.read_rate(c, rule, KEYS[i + 1], values[i + 1])
    left, rule.interval = ceil(c.debt / 1e6), c.interval
  elseif c then
    left = (algorithm.lasts(c, rule) or now) - now
  elseif letter == 'b' then
    left = max((tonumber(values[i] or '') or 0) - now, 0)
  end
  local ttl = redis.call('PTTL', key)
  if letter ~= 't' and ttl >= 0 then left = min(left, ttl) end
  if c and (letter ~= 't' or rule.interval) then
    used = -algorithm.room(c, rule, 0)
  end
  reply[#reply + 1] = { used == 0 and 0 or left, used }
end
return reply
