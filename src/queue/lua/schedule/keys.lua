-- The names of the schedules by their next tick, and their definitions. A definition begins with
-- a digest of its timing and a digest of all that follows.
-- KEYS: the schedules'
-- Includes: queue/lua/shared/queue.lua
-- Exports: schedules, schedule_errors, DIGEST_SIZE, clock_key, note_time, step_back

schedules = next_job_set()
-- For a schedule that a worker could not tick: the tick, a space, and why.
schedule_errors = next_keys(1)
DIGEST_SIZE = 32

-- The latest time that a worker has seen.
clock_key = next_keys(1)

local function latest_time()
  return tonumber((redis.call('GET', clock_key))) or 0
end

function note_time()
  if latest_time() + 1000 < now then
    redis.pcall('SET', clock_key, digits(now), 'PX', '86400000')
  end
end

-- By how many ms the clock has been set back, or 0. Timers wait out a step of under ten seconds.
function step_back()
  local step = latest_time() - now
  return step > 10000 and step or 0
end
