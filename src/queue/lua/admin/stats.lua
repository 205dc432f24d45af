-- Reads a group's figures.
-- KEYS: the queue's, the group's, the tracked jobs'
-- ARGV: the group's name
-- Reply: the numbers of waiting, running, retrying, delayed and dead jobs; the ms for which the
--        oldest job that is due has waited; 1 if the group exists; 1 if it is paused
-- Includes: queue/lua/shared/group.lua, queue/lua/tracked/records.lua

local existing = group_in(stream)
local group = existing or { delivered = position('0-0'), pending = 0 }
local after = { millis = group.delivered.millis, serial = group.delivered.serial + 1 }
local next_entry = redis.call('XRANGE', stream, entry_id(after), '+', 'COUNT', 1)[1]
local waiting_since = next_entry and position(next_entry[1]).millis or now

local function note(time)
  waiting_since = math.min(waiting_since, time or now)
end

for _, job_set in ipairs({ delayed, backoff }) do
  note(tonumber(redis.call('ZRANGE', job_set.order, '0', '0', 'WITHSCORES')[2]))
end

local number = number_seen_by(group_name)
local function count(state)
  return number and redis.call('ZLEXCOUNT', tracked.index, starting_with(number .. ' ' .. state .. ' ')) or 0
end
local in_lines = count('line')

-- Nothing orders tracked jobs by their wait. The oldest is near the front of some priority, or is
-- next in the line of a job that runs or retries, so a bounded number of those are read.
local MAX_PRIORITIES, MAX_READY, MAX_ACTIVE = 16, 16, 128

local function note_jobs(prefix, limit)
  for _, member in ipairs(members(tracked.index, prefix, '\255', limit)) do
    local job = has_budget() and job_of(member)
    if job and job.state == 'ready' then
      note(math.floor(job.turn / 1000))
    end
    local next_in_line = job and job.key ~= '' and members(tracked.index, line_of(job), '\255', 1)[1]
    if next_in_line then
      note(math.floor(string.match(next_in_line, ':(%d+) ') / 1000))
    end
  end
end

if number then
  for _, state in ipairs({ 'delayed', 'retrying' }) do
    local due, turn = string.match(first_position(number, state) or '', '^(%d+):(%d+)$')
    note(due == STAGED and math.floor(turn / 1000) or due and tonumber(due))
  end
  local from, to = starting_with(number .. ' ready ')
  for _ = 1, MAX_PRIORITIES do
    local first = redis.call('ZRANGEBYLEX', tracked.index, from, to, 'LIMIT', '0', '1')[1]
    if not first then
      break
    end
    local priority = string.match(first, '^[^:]*:')
    note_jobs(priority, MAX_READY)
    from = select(2, starting_with(priority))
  end
  if in_lines > 0 then
    note_jobs(number .. ' running ', MAX_ACTIVE)
    note_jobs(number .. ' retrying ', MAX_ACTIVE)
  end
end

return {
  (next_entry and math.max(1, lag_of(group, read_tail(groups_of(stream)))) or 0) + count('ready') + in_lines,
  group.pending + redis.call('XLEN', retry_stream) + count('running'),
  redis.call('ZCARD', backoff.order) + count('retrying'),
  redis.call('ZCARD', delayed.order) + count('delayed'),
  redis.call('ZCARD', dead.order),
  math.max(0, now - waiting_since),
  existing and 1 or 0,
  is_paused(group_name) and 1 or 0,
}
