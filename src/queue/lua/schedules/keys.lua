-- The names of the schedules by their next tick, and their definitions. A definition begins with
-- a digest of its timing and a digest of all that follows.

local schedules = next_job_set()
-- For a schedule that a worker could not tick: the tick, a space, and why.
local schedule_errors = next_keys(1)
local DIGEST_SIZE = 32

