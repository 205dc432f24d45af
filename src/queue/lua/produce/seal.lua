-- Says that all of a batch's jobs are in, so that its follow-up can start once they have ended.
-- KEYS: the queue's, the tracked jobs'
-- ARGV: the follow-up job's ID, the number of jobs
-- Reply: nil
-- Includes: queue/lua/tracked/flow.lua

local id, total = next_arguments(2)
local batch = read_batch(id)
if batch and batch.total == '' then
  for _, number in pairs(group_numbers()) do
    local job = load_job(number, id)
    if job and has_flag(job, UNSEALED) then
      job.flags = string.gsub(job.flags, UNSEALED, '')
      move(job, 'delayed', NEVER .. ':' .. job.turn)
    end
  end
  batch.total = total
  save_batch(batch)
  commit()
end
