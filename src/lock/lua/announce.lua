-- Tells those who watch an election to ask again who leads.
--
-- KEYS   1: the election's lock, which is also the name of its channel
--
-- It is a script because some proxies pass scripts on, and close a connection that sends PUBLISH.

redis.pcall('PUBLISH', KEYS[1], '')
