-- The usual batch of finish.lua: sets of small records without stamps, in one shard.
-- KEYS: the epoch, the entries, then the keys that the sets outdate
-- ARGV: the channel ('' to publish nothing), the message, a token, the longest kept ms; then for
--       each entry its kept ms, and its record without the time at which it is stored
-- Reply: 1 if the caller must publish the message itself
-- Includes: client/clock.lua, store/lua/sizes.lua

local call, count = redis.call, #ARGV / 2 - 2
local epoch = call('GET', KEYS[1])
if not epoch then
  epoch = ARGV[3]
  call('SET', KEYS[1], epoch, 'PX', ARGV[4])
end
local _, now = read_clock()
local start = struct.pack('>Bc0Bd', #epoch, epoch, 0, now)
for i = 1, count do
  call('SET', KEYS[i + 1], start .. ARGV[2 * i + 4], 'PX', ARGV[2 * i + 3])
end
outlive(KEYS[1], tonumber(ARGV[4]))
call('DEL', unpack(KEYS, count + 2))
return ARGV[1] ~= '' and accepted(redis.pcall('PUBLISH', ARGV[1], ARGV[2])) and 0 or 1
