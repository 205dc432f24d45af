-- Tells those who follow an election to ask again who leads.
--
-- KEYS: 1: the election's lock, which is also the name of its channel
-- ARGV: 1: the empty string, or any other text to find out only whether this works
-- Reply  1, or 0 if PUBLISH was refused
--
-- It is a script because some proxies pass scripts on, and close a connection that sends PUBLISH.

return type(redis.pcall('PUBLISH', KEYS[1], ARGV[1])) == 'table' and 0 or 1
