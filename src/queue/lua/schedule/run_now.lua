-- Enqueues a schedule's job between its ticks, which stay as they are.
-- KEYS: the queue's, the tracked jobs'
-- ARGV: a new job, as `next_new_job` takes it
-- Reply: that of `add`
-- Includes: queue/lua/tracked/adding.lua

local reply = add(next_new_job(), now, '')
commit()
return reply
