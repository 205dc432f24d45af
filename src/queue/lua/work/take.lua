-- Does what time has made due for tracked jobs, and takes those that go before the next plain job.
-- KEYS: the queue's, the group's, the tracked jobs', then the receipt
-- ARGV: the worker's, its token and its lease in ms; the room for jobs, this take's serial
--       number, and that of the last take whose reply came
-- Reply: one list of each job's ID, earlier attempts, ordering key, headers and body; 1 if more are
--        ready; ms until more is due or -1; the jobs taken from dead workers; how many jobs became dead letters
-- Includes: queue/lua/tracked/shortcuts.lua

-- The receipt has the serial number of this worker's last take, and the jobs that it gave.
local receipt_key = next_keys(1)
local room, serial, last_received = next_arguments(3)
if not number or upkeep[number] then
  return { {}, 0, -1, 0, 0 }
end

local receipt = redis.call('GET', receipt_key)
local last_serial = tonumber(string.match(receipt or '', '^%d+')) or 0
if last_serial >= tonumber(serial) then
  -- This call was held up on its way, and the worker has given up on it.
  return { {}, 0, -1, 0, 0 }
elseif last_serial > tonumber(last_received) then
  for id in string.gmatch(receipt, ' (%S+)') do
    local job = load_job(number, id)
    if job and job.holder == token .. '.' .. digits(last_serial) then
      settle(job, 'released')
    end
  end
end

local MAX_DUE = 128
local wait, reclaimed, buried = math.huge, 0, 0

local function for_each_due(state, act)
  flush()
  local time = tonumber(string.sub(first_position(number, state) or NEVER, 1, 13))
  if time <= now then
    for _, member in ipairs(members(tracked.index, number .. ' ' .. state .. ' ', time_text(now + 1), MAX_DUE)) do
      local job = has_budget() and job_of(member)
      if job then
        act(job)
      end
    end
  end
end

for_each_due('running', function(job)
  reclaimed, buried = reclaimed + 1, buried + (settle(job, 'failed', LOST) == 'dead' and 1 or 0)
end)
for_each_due('retrying', make_ready)
for_each_due('delayed', function(job)
  if has_flag(job, UNSEALED) then
    buried = buried + 1
    bury(job, 'its batch was never enqueued completely')
  else
    arrive(job)
  end
end)
for _, state in ipairs({ 'done', 'cancelled' }) do
  if not forget_ended(number, state, time_text(now), 2 * MAX_MOVES) then
    wait = 0
  end
end
flush()

-- False if there is none.
local next_plain

local function read_next_plain()
  local group = redis.call('XLEN', stream) > 0 and group_in(stream)
  local entry = group and redis.call('XRANGE', stream, '(' .. group['last-delivered-id'], '+', 'COUNT', '1')[1]
  return entry and position(entry[1]) or false
end

local function goes_before_plain(rank, after)
  if rank < PLAIN_RANK then
    return true
  end
  if next_plain == nil then
    next_plain = read_next_plain()
  end
  return not next_plain or (rank == PLAIN_RANK and is_before(position(after), next_plain))
end

local ready = is_paused(group_name) and {} or members(tracked.index, number .. ' ready ', '\255', room + 1)
local taken, passed, wanted = {}, 0, math.min(#ready, tonumber(room))
while passed < wanted and (passed == 0 or has_budget()) do
  local next_members = { unpack(ready, passed + 1, math.min(wanted, passed + SHORTCUT_SIZE)) }
  local count = start_all(next_members, token .. '.' .. serial, goes_before_plain, taken)
  passed = passed + count
  if count < #next_members then
    break
  end
end

local has_more = #ready > passed
has_new_ready[number] = has_more or nil
-- This worker is told in the reply.
soonest_timers[number] = nil
commit()
if #taken > 0 or serial - last_received > 1 then
  local ids = { serial }
  for at = 1, #taken, 5 do
    ids[#ids + 1] = taken[at]
  end
  redis.call('SET', receipt_key, table.concat(ids, ' '), 'PX', lease)
end
-- Drops the wake-ups that this worker has read, which would pile up between sweeps.
if group_in(tracked_wakeups) then
  redis.call('XGROUP', 'DELCONSUMER', tracked_wakeups, group_name, consumer)
end
for _, state in ipairs({ 'running', 'retrying', 'delayed' }) do
  local time = string.sub(first_position(number, state) or NEVER, 1, 13)
  wait = time == NEVER and wait or math.min(wait, math.max(0, time - now))
end
return { taken, has_more and 1 or 0, wait < math.huge and wait or -1, reclaimed, buried }
