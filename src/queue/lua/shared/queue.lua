-- The queue's stream and its delayed jobs. Every script of the reliable queue begins with this.
--
-- Each file takes its own keys and arguments as the next ones, so the order of includes is theirs.
--
-- A job set holds jobs outside the stream: a sorted set of job IDs by time, and a hash of records.
-- An entry's ID is `<milliseconds>-<serial>`, and the serial counts entries without ever starting
-- over. That gives a group's lag by subtraction, where XINFO has none (6.2) or gives up (after XDEL).
--
-- KEYS: the queue's, as `QueueKeys` lists them
-- Includes: client/clock.lua, lua/common.lua
-- Exports: arguments_taken, next_keys, next_arguments, next_job_set, stream, delayed, retrying
-- Exports: tracked_backlog, wakeups, tracked_wakeups, events, cancelled, retention_key, now_micros, now
-- Exports: position, entry_id, is_before, groups_of, read_tail, append, lag_of, depth, MAX_MOVES
-- Exports: MAX_MOVED_BYTES, first_kept, trim_to, longest_retention, ask_for_retention, is_delay, due_time
-- Exports: AFTER_A_DELAY
-- Exports: announce_due, announce_first, interrupt_reads, check_entry_ids, add_to, job_in, remove_from

local keys_taken = 0
arguments_taken = 0

function next_keys(count)
  keys_taken = keys_taken + count
  return unpack(KEYS, keys_taken - count + 1, keys_taken)
end

-- Without a count it takes all that are left.
function next_arguments(count)
  count = count or #ARGV - arguments_taken
  arguments_taken = arguments_taken + count
  return unpack(ARGV, arguments_taken - count + 1, arguments_taken)
end

function next_job_set()
  local order, records = next_keys(2)
  return { order = order, records = records }
end

stream = next_keys(1)
delayed = next_job_set()
-- For each group, the number of its plain retries and of its unfinished tracked jobs.
retrying, tracked_backlog = next_keys(2)
-- A waiting worker reads one of these beside the stream: the second while the group has tracked jobs.
wakeups, tracked_wakeups = next_keys(2)
-- The channel for the ends of jobs. As a key it never exists, which keeps a script from starting
-- in a slot that is being moved, where it would fail halfway on a key that it had emptied.
events = next_keys(1)
-- The entries that cancelling took out of the stream, by serial; and the longest retention in use.
cancelled, retention_key = next_keys(2)

now_micros, now = read_clock()

function position(id)
  local millis, serial = string.match(id, '^(%d+)%-(%d+)$')
  return { millis = tonumber(millis), serial = tonumber(serial) }
end

function entry_id(at)
  return string.format('%d-%d', at.millis, at.serial)
end

function is_before(a, b)
  return a.millis < b.millis or (a.millis == b.millis and a.serial < b.serial)
end

function groups_of(key, exists)
  local groups = {}
  if exists or redis.call('EXISTS', key) == 1 then
    for i, row in ipairs(redis.call('XINFO', 'GROUPS', key)) do
      groups[i] = by_name(row)
      groups[i].delivered = position(groups[i]['last-delivered-id'])
    end
  end
  return groups
end

-- The newest entry that there has been. XINFO also copies the first job and the last.
local function exact_tail()
  if redis.call('EXISTS', stream) == 0 then
    return position('0-0')
  end
  return position(by_name(redis.call('XINFO', 'STREAM', stream))['last-generated-id'])
end

-- The position of the newest entry, with the stream's length. This copies a job only if no
-- group has reached the newest.
function read_tail(groups, length)
  length = length or redis.call('XLEN', stream)
  local tail = position('0-0')
  for _, group in ipairs(groups) do
    if is_before(tail, group.delivered) then
      tail = position(group['last-delivered-id'])
    end
  end
  local newer = length > 0 and redis.call('XREVRANGE', stream, '+', '(' .. entry_id(tail), 'COUNT', '1')
  if not newer then
    tail = exact_tail()
  elseif newer[1] then
    tail = position(newer[1][1])
  end
  -- The serial of a cancelled entry must not be given out again.
  local last_gap = length > 0 and redis.call('ZRANGE', cancelled, '-1', '-1')[1]
  if last_gap and is_before(tail, position(last_gap)) then
    tail = position(last_gap)
  end
  tail.length, tail.has_gaps = length, last_gap
  return tail
end

-- The serials need IDs of our own choice, which Redis's Active-Active databases refuse by default.
function check_entry_ids()
  local function takes(id)
    return accepted(redis.pcall('XADD', events, id, 'probe', '')) and redis.call('UNLINK', events)
  end
  -- The last try rules out a server that was full for a moment.
  if not takes('1-1') and takes('*') and not takes('1-1') then
    error('HOSTLIMIT ids')
  end
end

function append(tail, ...)
  tail.millis, tail.serial, tail.length = math.max(tail.millis, now), tail.serial + 1, tail.length + 1
  local id = redis.pcall('XADD', stream, entry_id(tail), ...)
  if type(id) == 'string' then
    return id
  end
  -- A newer entry was deleted, and no group remembers it. Any other refusal is raised now.
  local exact = exact_tail()
  tail.millis, tail.serial = math.max(exact.millis, now), exact.serial + 1
  id = accepted(redis.pcall('XADD', stream, entry_id(tail), ...))
  if not id then
    check_entry_ids()
  end
  return id or redis.call('XADD', stream, entry_id(tail), ...)
end

function lag_of(group, tail)
  local gaps = tail.has_gaps and redis.call('ZCOUNT', cancelled, '(' .. digits(group.delivered.serial), digits(tail.serial)) or 0
  return math.max(0, math.min(tail.serial - group.delivered.serial - gaps, tail.length - group.pending))
end

-- The jobs that the slowest group has yet to finish, delayed ones included; and the groups.
function depth(tail, groups)
  local names, has_tracked = {}, redis.call('EXISTS', tracked_backlog) == 1
  -- Tracked jobs that are kept for the first group count under an empty name.
  local function tracked_jobs(name)
    return has_tracked and tonumber(redis.call('HGET', tracked_backlog, name) or redis.call('HGET', tracked_backlog, '')) or 0
  end
  local deepest = #groups == 0 and tail.length + tracked_jobs('') or 0
  for _, group in ipairs(groups) do
    local retries = tonumber((redis.call('HGET', retrying, group.name))) or 0
    deepest = math.max(deepest, lag_of(group, tail) + group.pending + retries + tracked_jobs(group.name))
    names[#names + 1] = group.name
  end
  return deepest + redis.call('ZCARD', delayed.order), names
end

-- What one call may move or remove, so that Redis is never held up for long.
MAX_MOVES, MAX_MOVED_BYTES = 256, 256 * 1024
local MAX_TRIMMED = 2000

-- The first position that one of `groups` still needs, or that is younger than `retention`.
function first_kept(groups, retention)
  local kept = { millis = retention > 0 and math.max(0, now - retention) or math.huge, serial = 0 }
  for _, group in ipairs(groups) do
    local needed = { millis = group.delivered.millis, serial = group.delivered.serial + 1 }
    if group.pending > 0 then
      local oldest = position(redis.call('XPENDING', stream, group.name)[2])
      needed = is_before(oldest, needed) and oldest or needed
    end
    kept = is_before(needed, kept) and needed or kept
  end
  return kept
end

-- Removes the entries before `kept`. Gives their number, and whether more are left for another call.
function trim_to(kept)
  -- A limit applies only to whole nodes of the stream, so an exact trim removes the last few.
  local trimmed = redis.call('XTRIM', stream, 'MINID', '~', entry_id(kept), 'LIMIT', digits(MAX_TRIMMED))
  if trimmed > MAX_TRIMMED / 2 then
    return trimmed, true
  end
  return trimmed + redis.call('XTRIM', stream, 'MINID', entry_id(kept)), false
end

-- The longer of a handle's `own` retention, in ms, and that which others have asked for.
function longest_retention(own)
  return math.max(own, tonumber((redis.call('GET', retention_key))) or 0)
end

-- The request lasts until what is enqueued now may go, and a minute more for the next to come.
function ask_for_retention(own)
  if own > 0 and longest_retention(own) == own then
    redis.call('SET', retention_key, digits(own), 'PX', digits(own + 60000))
  end
end

-- `when` is '', '+<ms>' from now, or '<ms>' since the epoch.
function is_delay(when)
  return string.sub(when, 1, 1) == '+'
end

function due_time(when)
  return when == '' and 0 or tonumber(when) + (is_delay(when) and now or 0)
end

-- Added to the serial of a job that waits for a delay and not until a time. See work/rewind.lua.
AFTER_A_DELAY = 2000000

-- Tells a worker of each group of something that is due before all else. Idle workers do not poll.
function announce_due(time)
  for _, key in ipairs({ wakeups, tracked_wakeups }) do
    redis.pcall('XADD', key, 'NOMKSTREAM', 'MAXLEN', '1', '*', 'due', digits(time))
  end
end

-- Announces the jobs that this call has added to `set`. Workers know when an older one is due.
function announce_first(set)
  if set.soonest and tonumber(redis.call('ZRANGE', set.order, '0', '0', 'WITHSCORES')[2]) == set.soonest then
    announce_due(set.soonest)
  end
end

-- Makes the next read of the group's workers fail, also one that is blocked, so that they look
-- at the queue again before they take another plain job. `key` is a stream of wake-ups.
function interrupt_reads(key, name)
  if redis.call('EXISTS', key) == 1 then
    redis.call('XGROUP', 'DESTROY', key, name)
  end
end

function add_to(set, time, job)
  set.soonest = math.min(time, set.soonest or time)
  local head = string.format('%d %d ', job.attempts, #job.reason)
  -- The sorted set goes first: an ID without a record is dropped when it is next met.
  redis.call('ZADD', set.order, digits(time), job.id)
  redis.call('HSET', set.records, job.id, head .. job.reason .. job.body)
end

function job_in(set, id)
  local record = redis.call('HGET', set.records, id)
  if not record then
    return nil
  end
  local attempts, length, start = string.match(record, '^(%d+) (%d+) ()')
  if not attempts then
    return { id = id, attempts = 0, reason = '', body = '?' .. record }
  end
  local reason, body = string.sub(record, start, start + length - 1), string.sub(record, start + length)
  return { id = id, attempts = tonumber(attempts), reason = reason, body = body }
end

function remove_from(set, id)
  redis.call('HDEL', set.records, id)
  return redis.call('ZREM', set.order, id)
end
