-- Gives the next writes of a line, and the lease to flush them. They stay pending.
-- KEYS: the writes, the line (waiting or failed keys), the last version, the lease
-- ARGV: token, this flusher's token before, lease in ms, the most writes,
--       the highest score to take ('' for the present), how much to lower that in ms,
--       the size at which the batch ends, 1 to take nothing if it reaches that size,
--       'w' for the waiting line, 'n' for the same from its newest end, or 'f' for the failed line
-- Reply: {the highest score, {key, write, ...} or nil if another flusher has the lease, the size}
-- Includes: client/clock.lua

local max_size = tonumber(ARGV[7])
local writes, line, lease = KEYS[1], KEYS[2], KEYS[4]

local micros, has_failed, is_newest_first = read_clock(), ARGV[9] == 'f', ARGV[9] == 'n'
local present = has_failed and micros or math.max(micros, tonumber(redis.call('GET', KEYS[3])) or 0)
local highest = (tonumber(ARGV[5]) or present) - ARGV[6] * 1000
local skipped = string.format('%d', is_newest_first and math.max(0, redis.call('ZCARD', line) - ARGV[4]) or 0)
local keys = redis.call('ZRANGEBYSCORE', line, '-inf', string.format('%d', highest), 'LIMIT', skipped, ARGV[4])
if #keys == 0 and has_failed then
  -- These failed before the clock stepped back.
  keys = redis.call('ZRANGEBYSCORE', line, string.format('(%d', micros), '+inf', 'LIMIT', '0', ARGV[4])
end
if #keys == 0 then return { highest, {}, 0 } end

local holder = redis.call('GET', lease)
if holder and holder ~= ARGV[2] then return { highest, false, 0 } end
-- Removes nothing, but after such a write a full server lets the script go on, and flushing is
-- what frees its memory. Deleting the lease here would stop the script in a moving slot.
redis.call('ZREMRANGEBYSCORE', line, '-inf', '0')

local batch, size = {}, 0
for index = 1, #keys do
  local key = keys[is_newest_first and #keys + 1 - index or index]
  local write = redis.call('HGET', writes, key)
  if write then
    batch[#batch + 1] = key
    batch[#batch + 1] = write
    size = size + #key + #write
    if size >= max_size then break end
  else
    redis.call('ZREM', line, key)
  end
end
if size >= max_size and ARGV[8] == '1' then
  return { highest, false, size }
elseif #batch > 0 then
  redis.call('SET', lease, ARGV[1], 'PX', ARGV[3])
elseif holder then
  redis.call('DEL', lease)
end
return { highest, batch, size }
