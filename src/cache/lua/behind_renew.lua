-- Renews the lease on a batch.
-- KEYS: the lease
-- ARGV: token, lease in ms
-- Reply: 1, or 0 if the lease is lost

if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
