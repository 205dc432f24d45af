-- Does what time has made due: takes jobs from dead workers, starts retries, moves delayed jobs.
-- KEYS: the queue's, the group's, the tracked jobs', the schedules'
-- ARGV: the worker's; the room for retries, 1 to sweep, 1 if it reads ahead, 1 if it expects
--       tracked jobs; then the groups that it last saw
-- Reply: ms until more is due or -1; ms until the next sweep may be needed, 0 if that is now, or -1 if
--        other workers hold jobs; the queue's depth; the jobs taken from dead workers and how many of
--        those are now dead letters; the retries to run; the groups; how the worker is to take jobs;
--        1 if tracked jobs are due; the next tick of any schedule or 0, and 1 if the ticker has work;
--        1 if there is upkeep to do
-- Includes: queue/lua/shared/worker.lua, queue/lua/shared/trimming.lua, queue/lua/tracked/groups.lua
-- Includes: queue/lua/schedule/keys.lua

-- With `sweeps` it also looks for dead workers, and trims.
local room, sweeps, reads_ahead, expects_tracked = next_arguments(4)
local groups_last_seen = { next_arguments() }

-- For a consumer that is not one of our workers, whose names end in their lease.
local DEFAULT_LEASE = 30000

local reclaimed, buried, reclaimed_bytes = 0, 0, 0

local function may_reclaim()
  return reclaimed < MAX_MOVES and reclaimed_bytes < MAX_MOVED_BYTES
end

local function reclaim(key, name, lease)
  local expired = redis.call('XPENDING', key, group_name, 'IDLE', digits(lease), '-', '+', MAX_MOVES, name)
  -- Most of what such a worker held never started, and nothing tells which.
  local uses_attempt = key ~= stream or redis.call('HEXISTS', reading_ahead, name) == 0
  local ids = {}
  for _, row in ipairs(expired) do
    if not may_reclaim() then
      break
    end
    -- An entry that someone deleted is only acknowledged.
    local job = job_at(key, row[1])
    if job and uses_attempt then
      buried = buried + (fail(job, LOST) == 'dead' and 1 or 0)
    elseif job then
      add_to(backoff, now, job)
    end
    reclaimed_bytes = reclaimed_bytes + (job and #job.body or 0)
    ids[#ids + 1], reclaimed = row[1], reclaimed + 1
  end
  finish(key, ids)
  return #ids
end

-- A job that another worker takes from now on cannot be overdue sooner than this.
local shortest_lease, others_hold_jobs = math.huge, false

local function sweep(key)
  for _, row in ipairs(redis.call('XINFO', 'CONSUMERS', key, group_name)) do
    local worker = by_name(row)
    local lease = tonumber(string.match(worker.name, '@(%d+)ms$')) or DEFAULT_LEASE
    if worker.pending > 0 and may_reclaim() then
      worker.pending = worker.pending - reclaim(key, worker.name, lease)
    end
    shortest_lease = math.min(shortest_lease, math.max(lease, 1))
    others_hold_jobs = others_hold_jobs or (worker.pending > 0 and worker.name ~= consumer)
    -- A live worker loses nothing by this: it comes back with its next job.
    if worker.pending == 0 and worker.idle >= lease and worker.name ~= consumer then
      redis.call('XGROUP', 'DELCONSUMER', key, group_name, worker.name)
      if key == stream then
        redis.call('HDEL', reading_ahead, worker.name)
      end
    end
  end
end

-- A wake-up is of no use once it has been read, so its reader can go, and takes it along.
local function sweep_wakeups(key)
  for _, row in ipairs(redis.call('XINFO', 'CONSUMERS', key, group_name)) do
    local worker = by_name(row)
    if worker.pending > 0 or worker.idle >= DEFAULT_LEASE then
      redis.call('XGROUP', 'DELCONSUMER', key, group_name, worker.name)
    end
  end
end

-- Hands jobs with times up to `time` to `put`, then removes them from the set. Gives their number.
local function move_from(set, time, limit, put)
  local ids = redis.call('ZRANGEBYSCORE', set.order, '-inf', digits(time), 'LIMIT', '0', digits(math.min(limit, MAX_MOVES)))
  local moved, bytes = 0, 0
  for _, id in ipairs(ids) do
    local job = job_in(set, id)
    if job then
      put(job)
      moved, bytes = moved + 1, bytes + #job.body
    end
    remove_from(set, id)
    if bytes >= MAX_MOVED_BYTES then
      break
    end
  end
  return moved
end

-- Kvrocks has the plain form of these commands, but not the form that workers need.
local function check_ranges()
  local trims = accepted(redis.pcall('XTRIM', stream, 'MINID', '~', '0-0', 'LIMIT', '1'))
  if not trims or not accepted(redis.pcall('XPENDING', stream, group_name, '(0-0', '+', '1')) then
    redis.call('XTRIM', stream, 'MINID', '0-0')
    redis.call('XPENDING', stream, group_name, '-', '+', '1')
    error('HOSTLIMIT ranges')
  end
end

if not group_in(stream) then
  -- Redis has lost its data. Alone, this group would finish and delete jobs that others never saw.
  for _, name in ipairs(groups_last_seen) do
    redis.pcall('XGROUP', 'CREATE', stream, name, '0', 'MKSTREAM')
  end
  ensure_group(stream)
end
if not groups_last_seen[1] then
  check_ranges()
end
local running_retries = ensure_group(retry_stream)
if reads_ahead == '1' then
  redis.call('HSET', reading_ahead, consumer, '1')
else
  redis.call('HDEL', reading_ahead, consumer)
end

-- A worker reads the stream without asking for tracked jobs only while `wakeups` has its group.
-- Whoever makes a tracked job ready, or pauses the group, takes the group away from there.
local number = enrol(group_name)
local next_ready = number and first_position(number, 'ready')
local mode, own_wakeups = number and 'poll' or 'plain', wakeups
if is_paused(group_name) or upkeep[number] then
  mode, own_wakeups = 'paused', nil
elseif next_ready or (number and expects_tracked == '1') then
  mode, own_wakeups = 'ask', tracked_wakeups
end
if own_wakeups then
  ensure_group(own_wakeups)
end
local starts_retries = mode ~= 'paused' and not (next_ready and string.sub(next_ready, 1, #PLAIN_RANK) < PLAIN_RANK)

local has_more_to_trim = false
if sweeps == '1' then
  show_presence()
  sweep(stream)
  sweep(retry_stream)
  if own_wakeups then
    sweep_wakeups(own_wakeups)
  end
  ask_for_retention(retention)
  has_more_to_trim = select(2, trim(longest_retention(retention)))
end

-- A call that a full Dragonfly stopped may have left some in the stream.
local started = redis.call('XLEN', retry_stream) - running_retries
room = starts_retries and tonumber(room) or 0
started = started + move_from(backoff, now, math.max(0, room - started), function(job)
  redis.call('XADD', retry_stream, '*', 'job', job.body, 'id', job.id, 'attempts', digits(job.attempts))
end)
count_retries()

local groups = groups_of(stream)
local tail = read_tail(groups)
local backlog, names = depth(tail, groups)
move_from(delayed, now, MAX_MOVES, function(job)
  -- A search for the job begins at the time in its ID, which is ahead if the clock was set back.
  tail.millis = math.max(tail.millis, tonumber(string.match(job.id, '^%d+')) or 0)
  append(tail, 'job', job.body, 'id', job.id)
end)
note_time()

local read = started > 0 and room > 0
  and redis.call('XREADGROUP', 'GROUP', group_name, consumer, 'COUNT', digits(room), 'STREAMS', retry_stream, '>')

local wait, must_take = math.huge, false
for _, set in ipairs({ delayed, mode ~= 'paused' and backoff or nil }) do
  local due = tonumber(redis.call('ZRANGE', set.order, '0', '0', 'WITHSCORES')[2]) or math.huge
  wait = math.min(wait, math.max(0, due - now))
end
-- In the mode 'ask' the worker finds these out by itself.
if number and mode ~= 'ask' and not upkeep[number] then
  for _, state in ipairs({ 'running', 'retrying', 'delayed', 'done', 'cancelled' }) do
    local has_ended = state == 'done' or state == 'cancelled'
    local due = tonumber(string.sub(first_position(number, state, has_ended and ended.order) or '', 1, 13)) or math.huge
    must_take = must_take or due <= now
    wait = (has_ended or due <= now) and wait or math.min(wait, due - now)
  end
end

local sweep_in = (others_hold_jobs or shortest_lease == math.huge) and -1 or shortest_lease
local next_tick = tonumber(redis.call('ZRANGE', schedules.order, '0', '0', 'WITHSCORES')[2])
return {
  wait < math.huge and wait or -1, may_reclaim() and not has_more_to_trim and sweep_in or 0, backlog,
  { reclaimed, buried }, read and read[1] and read[1][2] or {}, names, mode, must_take and 1 or 0,
  { next_tick or 0, (next_tick and next_tick <= now or step_back() > 0) and 1 or 0 }, next(upkeep) and 1 or 0,
}
