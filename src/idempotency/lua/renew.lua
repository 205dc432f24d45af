-- Extends the lease of a run.
-- KEYS: the record
-- ARGV: the owner, the lease and the time to live in milliseconds
-- Reply: 1, or 0 if the record is not the owner's
-- Includes: client/clock.lua
local key = KEYS[1]
if redis.call('HGET', key, 'o') ~= ARGV[1] then
  return 0
end
local _, now = read_clock()
-- With PEXPIRE as its first write, the script also runs when Redis is out of memory.
redis.call('PEXPIRE', key, ARGV[3])
redis.call('HSET', key, 'l', string.format('%d', now + ARGV[2]))
return 1
