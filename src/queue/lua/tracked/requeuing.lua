-- Gives dead letters back to their group.
-- Includes: queue/lua/shared/group.lua, queue/lua/tracked/flow.lua
-- Exports: requeue

-- Takes the job's unique key and its place in its batch again, as `bury` noted them. Says whether
-- the key was free.
local function hold_again(job)
  local unique, batch_id = string.match(job.position, '^(.*)/(.*)$')
  if not unique then
    return true
  elseif unique ~= '' then
    if get(tracked.unique, unique) then
      return false
    end
    set(tracked.unique, unique, job.id)
  end
  local batch = batch_id ~= '' and read_batch(batch_id)
  if batch then
    batch.open = batch.open + 1
    save_batch(batch)
  end
  -- How other groups ended the job is no longer known, so with several it still counts as failed.
  local _, groups = read_stream()
  save_shared(job.id, { groups = 1, is_done = #groups == 1, unique = unique, batch = batch and batch_id or '' })
  return true
end

-- Gives a dead letter a fresh set of attempts. A tracked one goes to the back of its key's line.
-- Says whether it could, which it cannot while another job has its unique key.
function requeue(letter)
  local record = redis.call('HGET', dead_tracked, letter.id)
  local number = record and number_seen_by(group_name)
  local job = number and read_record(number, letter.id, record)
  if not job then
    letter.attempts = 0
    add_to(backoff, now, letter)
    return true
  end
  if redis.call('HEXISTS', tracked.bodies, job.id) == 1 then
    -- Another group has yet to end it, so it still holds all that it held.
    share_with_another_group(job.id)
  elseif hold_again(job) then
    set(tracked.bodies, job.id, letter.body)
  else
    return false
  end
  set(dead_tracked, job.id, false)
  job.attempts, job.position = '0', ''
  count_backlog(job, 1)
  arrive(job)
  return true
end
