-- Raises the highest fence that one server of a Redlock has seen.
--
-- KEYS: 1: the highest fence
-- ARGV: 1: the proposed fence; 2: how long to remember it, in ms
-- Reply  the proposal, or the next number if the server has seen one as high

local highest = tonumber(redis.call('GET', KEYS[1]) or 0)
if not highest then
  return redis.error_reply('ERR the key of the highest fence holds something else')
end
local fence = math.max(highest + 1, tonumber(ARGV[1]))
redis.call('SET', KEYS[1], string.format('%d', fence), 'PX', ARGV[2])
return fence
