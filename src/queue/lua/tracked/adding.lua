-- Adds tracked jobs to every group.
-- Includes: queue/lua/tracked/flow.lua, queue/lua/tracked/groups.lua
-- Exports: next_new_job, add

-- A batch that is not sealed by then was abandoned by its producer.
local TIME_TO_SEAL = 60 * 60 * 1000

-- The `batch` of a follow-up job, which opens one.
local NEW_BATCH = 'new'

function next_new_job()
  local new = {}
  new.body, new.max_backlog, new.rank, new.keep, new.limit, new.key, new.headers, new.unique = next_arguments(8)
  return new
end

local receivers

-- The numbers of the groups that get a new job.
local function read_receivers()
  if not receivers then
    local _, groups = read_stream()
    receivers = {}
    for i, group in ipairs(groups) do
      receivers[i] = number_of(group.name) or register(group.name)
    end
    if #groups == 0 then
      receivers[1] = number_of(FIRST_GROUP) or register(FIRST_GROUP)
    end
  end
  return receivers
end

-- Gives a job that is still delayed the contents of `new`, and says whether there was one.
local function replace(id, new, due)
  local is_replaced = false
  for _, number in ipairs(read_receivers()) do
    local job = load_job(number, id)
    if job and job.state == 'delayed' and tonumber(string.sub(job.position, 1, 13)) > now then
      job.rank, job.keep, job.limit, job.key, job.headers = new.rank, new.keep, new.limit, new.key, new.headers
      job.after = digits(now)
      hold_until(job, 'delayed', due)
      is_replaced = true
    end
  end
  if is_replaced then
    set(tracked.bodies, id, new.body)
  end
  return is_replaced
end

local backlog

-- Gives the new job's ID, '=' and the ID of the job that it duplicates, or 'full'.
function add(new, due, batch_id)
  local original = new.unique ~= '' and get(tracked.unique, new.unique)
  if original and (string.find(new.unique, '^unique:') or replace(original, new, due)) then
    return '=' .. original
  end
  backlog = backlog or depth(read_stream())
  if backlog >= tonumber(new.max_backlog) then
    return 'full'
  end
  backlog = backlog + 1

  local groups, turn = read_receivers(), next_turn()
  local id = string.sub(turn, 1, 13) .. '-t' .. string.sub(turn, 14)
  local flags = ''
  if batch_id == NEW_BATCH then
    batch_id, due, flags = id, now + TIME_TO_SEAL, UNSEALED
    save_batch({ id = id, open = 0, done = 0, total = '' })
  elseif batch_id ~= '' then
    -- It is gone if its follow-up was cancelled.
    local batch = read_batch(batch_id)
    if batch then
      batch.open = batch.open + 1
      save_batch(batch)
    end
  end
  set(tracked.bodies, id, new.body)
  if new.unique ~= '' then
    set(tracked.unique, new.unique, id)
  end
  if #groups > 1 or new.unique ~= '' or batch_id ~= '' then
    save_shared(id, { groups = #groups, is_done = true, unique = new.unique, batch = batch_id })
  end
  for _, number in ipairs(groups) do
    local job = {
      group = number, id = id, state = '', position = '', attempts = '0', turn = turn, after = '', holder = '',
      flags = flags, rank = new.rank, keep = new.keep, limit = new.limit, key = new.key, headers = new.headers,
      details = NO_DETAILS,
    }
    count_backlog(job, 1)
    if due > now then
      -- Until it arrives, `after` has the time at which its delay began. See work/rewind.lua.
      job.after = new.has_delay and digits(now) or ''
      hold_until(job, 'delayed', due)
    else
      arrive(job, turn)
    end
  end
  return id
end
