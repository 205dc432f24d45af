-- Publishes on a channel.
-- KEYS: the channel, by which a proxy finds its server
-- ARGV: 1 if it is sharded, the message, the channel for notices, the database
-- Reply: 1, or 0 if Redis refused the message
-- Includes: pubsub/lua/announce.lua

return announce(ARGV[1] == '1', KEYS[1], ARGV[2], ARGV[3], ARGV[4]) and 0 or 1
