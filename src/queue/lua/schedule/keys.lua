-- The names of the schedules by their next tick, and their definitions. A definition begins with
-- a digest of its timing and a digest of all that follows.
-- KEYS: the schedules'
-- Includes: queue/lua/shared/queue.lua
-- Exports: schedules, schedule_errors, DIGEST_SIZE

schedules = next_job_set()
-- For a schedule that a worker could not tick: the tick, a space, and why.
schedule_errors = next_keys(1)
DIGEST_SIZE = 32
