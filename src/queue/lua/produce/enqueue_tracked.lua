-- Adds tracked jobs.
-- KEYS: the queue's, the tracked jobs', then each deduplication key
-- ARGV: for each job: what `next_new_job` takes, when it is due, its deduplication key's ttl in ms
--       or '', and its batch or ''
-- Reply: as that of the plain enqueue. With many groups it may stop short, and the other jobs must
--        then be sent again.
-- Includes: queue/lua/produce/tracked_jobs.lua

return replies
