-- The peer's token bucket (GCRA). The key holds the Unix microsecond at which it is full again.
--
-- KEYS[1]  The bucket.
-- ARGV     The microseconds in which it gains a token, and in which it fills.
-- Reply    The microseconds until it is full. More than ARGV[2] means that the request is refused.
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local debt = math.max((redis.call('GET', KEYS[1]) or 0) - now, 0) + ARGV[1]
if debt <= tonumber(ARGV[2]) then
  redis.call('SET', KEYS[1], string.format('%d', now + debt), 'PX', string.format('%d', debt / 1000 + 1))
end
return debt
