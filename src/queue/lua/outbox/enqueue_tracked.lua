-- Adds the tracked jobs of an outbox's rows.
-- KEYS: the queue's, the tracked jobs', the outbox's, then each deduplication key
-- ARGV: those of receipt.lua, then those of produce/enqueue_tracked.lua
-- Reply: as that of produce/enqueue_tracked.lua
-- Includes: queue/lua/tracked/adding.lua, queue/lua/outbox/receipt.lua, queue/lua/produce/tracked_jobs.lua

return note_rows(replies)
