-- Keeps the invalidations that are due later.
-- KEYS: the keys to invalidate again, scored by when
-- ARGV: one of these, each with its reply
--   'schedule', delay in ms, how long the set must live in ms, key     nil
--   'take', lease in ms, limit     {the score that marks them as taken, {due keys}, ms until the next or -1}
--   'done', that score, keys       nil
-- Includes: client/clock.lua

local set, action = KEYS[1], ARGV[1]
local _, now = read_clock()

if action == 'schedule' then
  redis.call('ZADD', set, string.format('%d', now + ARGV[2]), ARGV[4])
  if redis.call('PTTL', set) < tonumber(ARGV[3]) then redis.call('PEXPIRE', set, ARGV[3]) end
elseif action == 'take' then
  local due = redis.call('ZRANGEBYSCORE', set, '-inf', string.format('%d', now), 'LIMIT', '0', ARGV[3])
  -- The half keeps the mark apart from any time that is scheduled meanwhile.
  local mark = string.format('%d.5', now + ARGV[2])
  -- Removes nothing, but after such a write a full server lets the script go on.
  if #due > 0 then redis.call('ZREMRANGEBYSCORE', set, '-inf', '0') end
  for _, key in ipairs(due) do redis.call('ZADD', set, mark, key) end
  local soonest = redis.call('ZRANGE', set, '0', '0', 'WITHSCORES')[2]
  return { mark, due, soonest and math.max(math.ceil(soonest - now), 0) or -1 }
else
  -- One removal, last: in a moving slot, a set that was emptied cannot be touched.
  local done = {}
  for i = 3, #ARGV do
    if tonumber(redis.call('ZSCORE', set, ARGV[i])) == tonumber(ARGV[2]) then
      table.insert(done, ARGV[i])
    end
  end
  if #done > 0 then redis.call('ZREM', set, unpack(done)) end
end
