-- Makes a write the pending one for its key.
-- KEYS: the writes, the waiting keys, the last version
-- ARGV: key, value, the most keys that may be pending, the last ms at which the write may arrive
-- Reply: {1, 0 if the backlog is full or -1 if the write came too late; the time in ms}
-- Includes: client/clock.lua

local writes, waiting = KEYS[1], KEYS[2]
local micros, now = read_clock()
if now > tonumber(ARGV[4]) then return { -1, now } end
local is_new = redis.call('HEXISTS', writes, ARGV[1]) == 0
if is_new and redis.call('HLEN', writes) >= tonumber(ARGV[3]) then return { 0, now } end

-- The clock keeps versions rising if the last one is lost, and the last one if the clock steps back.
local version = math.max(micros, (tonumber(redis.call('GET', KEYS[3])) or 0) + 1)
redis.call('SET', KEYS[3], string.format('%d', version), 'EX', '86400')
if is_new then redis.call('ZADD', waiting, string.format('%d', version), ARGV[1]) end
redis.call('HSET', writes, ARGV[1], string.format('%d:', version) .. ARGV[2])
return { 1, now }
