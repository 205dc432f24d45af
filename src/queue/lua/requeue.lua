-- KEYS: those of the preludes. ARGV: 2 a dead letter's ID
-- Reply: 1 if there was such a dead letter

local job = shelved_job(dead, ARGV[2])
if not job then
  return 0
end
job.attempts = 0
shelve(backoff, now, job)
unshelve(dead, job.id)
count_retries()
return 1
