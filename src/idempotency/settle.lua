-- Records how a run ended, or frees its key. It may be repeated, and restores a lost record.
-- KEYS: the record
-- ARGV: the owner, the payload's digest, the time to live in milliseconds,
--   'answered' | 'unkept' | 'interrupted' | 'released', the response if answered
-- Reply: 1, or 0 if the record is not the owner's
local key, ending = KEYS[1], ARGV[4]
local held = redis.call('HMGET', key, 'v', 'f', 'o')
local is_ours = held[3] == ARGV[1]
local is_free = not held[2] and (held[1] == '1' or redis.call('EXISTS', key) == 0)
if not (is_ours or is_free) then
  return 0
end

-- With DEL as its first write, the script also runs when Redis is out of memory.
redis.call('DEL', key)
if ending == 'released' then
  if is_ours then
    return 1
  end
  -- The claim may still be on its way.
  redis.call('HSET', key, 'v', '1', 'c', ARGV[1])
else
  redis.call('HSET', key, 'v', '1', 'f', ARGV[2], 's', ending)
  if ARGV[5] then
    redis.call('HSET', key, 'r', ARGV[5])
  end
end
redis.call('PEXPIRE', key, ARGV[3])
return 1
