-- Issues, tries and revokes the one code that a subject has. Its record is a hash:
--   v        1
--   c, e, d  the code's digest, its end in Unix milliseconds, and its value
--   w, u, a  the wrong tries, when they are forgotten, and the latest attempt among them
--   r, x     the attempt that redeemed the last code, and that code's value, for when its reply is lost
-- KEYS: the record
-- ARGV: the action, the most wrong tries (0 for no limit), and then
--       for 'issue': the digest, the time to live in milliseconds, the value
--       for 'peek' and 'redeem': the digest, how long wrong tries count, a unique name for the attempt
--       for 'revoke' and 'inspect': nothing
-- Reply: {the outcome, a number, the value or nil}, or nil if the format is unknown
--        'ok'; 'none'; 'wrong' and the tries left; 'locked' and the milliseconds that this lasts;
--        for 'inspect': the wrong tries, and the milliseconds that the code has left
-- Includes: client/clock.lua, lua/common.lua

local RECEIPT_TTL = 60000

local key, action, max_tries = KEYS[1], ARGV[1], tonumber(ARGV[2])
local kind = redis.call('TYPE', key).ok
if kind ~= 'none' and (kind ~= 'hash' or redis.call('HGET', key, 'v') ~= '1') then
  return false
end
local _, now = read_clock()
local held = redis.call('HMGET', key, 'c', 'e', 'w', 'u', 'a', 'r')
local ends_at, forgiven_at = tonumber(held[2]) or 0, tonumber(held[4]) or 0
local is_live = held[1] and ends_at > now
local wrong = forgiven_at > now and tonumber(held[3]) or 0

local function keep_until(time)
  redis.call('PEXPIRE', key, digits(math.max(time - now, 1)))
end

-- With HDEL as its first write, the script also runs when Redis is out of memory.
local function drop_code()
  redis.call('HDEL', key, 'c', 'e', 'd')
end

if action == 'inspect' then
  return { digits(wrong), is_live and math.floor(ends_at - now) or 0, false }
elseif action == 'revoke' then
  drop_code()
  return { is_live and 'ok' or 'none', 0, false }
elseif action == 'redeem' and held[6] == ARGV[5] then
  return { 'ok', 0, redis.call('HGET', key, 'x') }
elseif max_tries > 0 and wrong >= max_tries then
  return { 'locked', math.floor(forgiven_at - now), false }
elseif action == 'issue' then
  ends_at = now + tonumber(ARGV[4])
  redis.call('HSET', key, 'v', '1', 'c', ARGV[3], 'e', digits(ends_at), 'd', ARGV[5])
  keep_until(math.max(ends_at, forgiven_at))
  return { 'ok', 0, false }
elseif not is_live then
  return { 'none', 0, false }
end

local attempt, is_right = ARGV[5], held[1] == ARGV[3]
if max_tries > 0 then
  -- Every try writes, so that a server which refuses writes tells no right guess from a wrong one.
  redis.call('HDEL', key, 'a')
  if not is_right and held[5] ~= attempt then
    forgiven_at = wrong > 0 and forgiven_at or now + tonumber(ARGV[4])
    wrong = wrong + 1
  end
  redis.call('HSET', key, 'w', digits(wrong), 'u', digits(forgiven_at), 'a', is_right and held[5] or attempt)
  keep_until(math.max(ends_at, forgiven_at))
  if wrong >= max_tries then
    drop_code()
    return { 'locked', math.floor(forgiven_at - now), false }
  end
end
if not is_right then
  return { 'wrong', math.max(max_tries - wrong, 0), false }
end

local value = redis.call('HGET', key, 'd')
if action == 'redeem' then
  redis.call('HDEL', key, 'c', 'e', 'd', 'w', 'u', 'a')
  redis.call('HSET', key, 'r', attempt, 'x', value)
  keep_until(now + RECEIPT_TTL)
end
return { 'ok', 0, value }
