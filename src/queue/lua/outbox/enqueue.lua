-- Adds the plain jobs of an outbox's rows.
-- KEYS: the queue's, the outbox's, then each deduplication key
-- ARGV: those of receipt.lua, then those of produce/enqueue.lua
-- Reply: as that of produce/enqueue.lua
-- Includes: queue/lua/outbox/receipt.lua, queue/lua/produce/plain_jobs.lua

return note_rows(replies)
