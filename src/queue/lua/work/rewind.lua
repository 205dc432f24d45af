-- Brings a group's leases, retries and delays forward after the clock has been set back.
--
-- It moves the timers that are from half a step to a step and a half away. Once moved they are
-- nearer than that, so it does not matter how many workers do this.
--
-- KEYS: the queue's, the group's, the tracked jobs'
-- ARGV: the group's name, the step and a worker's lease in ms; the part, from 1, and the cursor in it
-- Reply: the part and the cursor to go on from, or nil
-- Includes: queue/lua/shared/group.lua, queue/lua/tracked/flow.lua

local step, lease, part, cursor = next_arguments(4)
step, lease, part = tonumber(step), tonumber(lease), tonumber(part)
local from = now + math.floor(step / 2)
local number = number_seen_by(group_name)

-- Each part moves a page, and gives the next cursor if there may be more.

-- Redis shows an entry that was delivered in the future as not idle at all. Its lease starts again.
local function leases_in(key)
  local start = cursor == '' and '-' or '(' .. cursor
  local rows = group_in(key) and redis.call('XPENDING', key, group_name, start, '+', MAX_MOVES) or {}
  for _, row in ipairs(rows) do
    if row[3] <= 0 then
      redis.call('XCLAIM', key, group_name, row[2], '0', row[1], 'JUSTID')
    end
  end
  return #rows == MAX_MOVES and rows[#rows][1]
end

-- The cursor counts the jobs that stay.
local function jobs_in(job_set, moves)
  local passed, to = tonumber(cursor) or 0, '(' .. digits(from + step)
  local page = redis.call('ZRANGEBYSCORE', job_set.order, digits(from), to, 'WITHSCORES', 'LIMIT', digits(passed), MAX_MOVES)
  for i = 1, #page, 2 do
    if not moves or moves(page[i]) then
      redis.call('ZADD', job_set.order, digits(tonumber(page[i + 1]) - step), page[i])
    else
      passed = passed + 1
    end
  end
  return #page == 2 * MAX_MOVES and digits(passed)
end

-- Only a delay that began before the step can have begun in the future. A job that waits until a
-- time keeps it.
local function has_long_delay(id)
  local began, serial = string.match(id, '^(%d+)%-d(%d+)$')
  return began and tonumber(began) >= from and tonumber(serial) >= AFTER_A_DELAY
end

local function tracked_in(state)
  local prefix = (number or '') .. ' ' .. state .. ' '
  local first, last = '(' .. (cursor == '' and prefix .. time_text(from) or cursor), '(' .. prefix .. time_text(from + step)
  local page = redis.call('ZRANGEBYLEX', tracked.index, first, last, 'LIMIT', '0', digits(MAX_MOVES))
  for i, member in ipairs(page) do
    local job = job_of(member)
    local time = job and tonumber(string.sub(job.position, 1, 13))
    if job and state == 'running' then
      -- Its worker may have renewed it since the step.
      move(job, state, time_text(math.min(time, math.max(time - step, now + lease))))
    elseif job and state == 'retrying' then
      hold_until(job, state, time - step)
    elseif job and (tonumber(job.after) or 0) >= from then
      job.after = digits(tonumber(job.after) - step)
      hold_until(job, state, time - step)
    end
    if i == MAX_MOVES or not has_budget() then
      return member
    end
  end
end

local parts = {
  { leases_in, stream }, { leases_in, retry_stream }, { jobs_in, backoff }, { jobs_in, delayed, has_long_delay },
  { tracked_in, 'running' }, { tracked_in, 'retrying' }, { tracked_in, 'delayed' },
}
cursor = parts[part][1](parts[part][2], parts[part][3])
commit()
if cursor then
  return { part, cursor }
elseif parts[part + 1] then
  return { part + 1, '' }
end
interrupt_reads(wakeups, group_name)
interrupt_reads(tracked_wakeups, group_name)
