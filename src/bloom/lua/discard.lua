-- Removes a shard that lacks items, after which it says "perhaps" to everything.
-- KEYS: a live shard, and the shard that a rebuild may be filling
-- ARGV: none
-- Reply: nil
-- Includes: bloom/lua/bitmap.lua

if open(KEYS[1]) ~= UNKNOWN and open(KEYS[2]) ~= UNKNOWN then redis.call('UNLINK', KEYS[1], KEYS[2]) end
