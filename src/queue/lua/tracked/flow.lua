-- How a tracked job moves through its states, in one group.
--
--   delayed -> line -> ready -> running -> done, cancelled or dead
--                        ^         |
--                        +-- retrying
--
-- Only a job with an ordering key waits in its key's line. From `ready` until its end it is one of
-- the key's active jobs, so a retry keeps the rest of the line waiting.
-- Includes: queue/lua/tracked/records.lua
-- Exports: has_new_ready, soonest_timers, announcements, longest_keep, next_turn
-- Exports: read_stream, group_numbers, count_backlog, read_shared, save_shared, share_with_another_group
-- Exports: copy_to_newcomers, move, make_ready, hold_until, line_up, arrive, admit_next, read_batch
-- Exports: save_batch, conclude, forget_ended, flush, commit

-- What `commit` has left to do.
has_new_ready, soonest_timers, announcements, longest_keep = {}, {}, {}, 0
local backlog_changes, has_forgotten = {}, false

local last_turn, written_turn

-- Turns order jobs and name them. One is the time in microseconds, or one more than the last.
function next_turn()
  last_turn = math.max(now_micros, (last_turn or tonumber(redis.call('HGET', tracked.state, 'turn')) or 0) + 1)
  return string.format('%016d', last_turn)
end

local stream_groups, stream_tail

function read_stream()
  if not stream_groups then
    local length = redis.call('XLEN', stream)
    stream_groups = groups_of(stream, length > 0)
    stream_tail = length > 0 and read_tail(stream_groups, length) or { millis = 0, serial = 0, length = 0 }
    stream_tail.id = entry_id(stream_tail)
  end
  return stream_tail, stream_groups
end

function group_numbers()
  return by_name(redis.call('HGETALL', tracked.groups))
end

function count_backlog(job, change)
  backlog_changes[job.group] = (backlog_changes[job.group] or 0) + change
end

-- What the groups share of a job: how many have yet to end it, whether all so far have succeeded,
-- its uniqueness key and its batch. A job in one group without those two has no such record.
function read_shared(id)
  local record = get(tracked.shared, id)
  if record then
    local groups, is_done, unique, batch = string.match(record, '^(%d+) (%d) (%S*) (%S*)$')
    return groups and { groups = tonumber(groups), is_done = is_done == '1', unique = unique, batch = batch }
  end
end

function save_shared(id, shared)
  local head = string.format('%d %d ', shared.groups, shared.is_done and 1 or 0)
  set(tracked.shared, id, head .. shared.unique .. ' ' .. shared.batch)
end

function share_with_another_group(id)
  local shared = read_shared(id) or { groups = 1, is_done = true, unique = '', batch = '' }
  shared.groups = shared.groups + 1
  save_shared(id, shared)
end

-- Whether this call has counted down the groups that share a job.
local has_released = false

-- Dragonfly can refuse any write that adds data, also halfway through a script. So all additions go
-- before any removal, and a record after what it needs: a member without its record is harmless.
local function write_jobs()
  if last_turn ~= written_turn then
    written_turn = last_turn
    redis.pcall('HSET', tracked.state, 'turn', digits(last_turn))
  end
  write_additions(tracked.index)
  write_additions(tracked.bodies)
  if not has_released then
    write_additions(tracked.shared)
  end
  write_additions(ended.order)
  write_additions(ended.records)
  write_additions(tracked.records)
end

-- For each line that has changed since the index was last written, the members that have left it.
local changed_lines = {}

local function change_line(job, leaver)
  local line = line_of(job)
  local leavers = changed_lines[line] or {}
  changed_lines[line], leavers[#leavers + 1] = leavers, leaver
end

local function leave_index(job)
  if job.state == 'line' then
    change_line(job, member_of(job))
  end
  if job.position ~= '' then
    set(tracked.index, member_of(job), false)
  end
end

local function place(job, state, at)
  job.state, job.position = state, at
  set(tracked.index, member_of(job), true)
  save_job(job)
end

-- Gives a job to the new groups that lack it. A job that moves or ends calls this, since it could
-- slip past their search of the index.
function copy_to_newcomers(job)
  if upkeep[job.group] == DELETING or has_flag(job, CANCELLED) then
    return
  end
  for number, task in pairs(upkeep) do
    if task ~= DELETING and task ~= ADMITTING and not get(tracked.records, number .. ' ' .. job.id) then
      local copy = {
        group = number, id = job.id, attempts = '0', turn = (string.gsub(job.id, '%-t', '')), after = job.after,
        holder = '', flags = has_flag(job, UNSEALED) and UNSEALED or '', rank = job.rank, keep = job.keep,
        limit = job.limit, key = job.key, headers = job.headers, details = NO_DETAILS,
      }
      share_with_another_group(job.id)
      count_backlog(copy, 1)
      place(copy, 'delayed', job.state == 'delayed' and job.position or STAGED .. ':' .. copy.turn)
    end
  end
end

function move(job, state, at)
  local is_new = job.position == ''
  leave_index(job)
  place(job, state, at)
  if not is_new and next(upkeep) then
    copy_to_newcomers(job)
  end
end

local function front_of_line(job, count)
  local line = line_of(job)
  if changed_lines[line] then
    write_jobs()
    call_in_chunks('ZREM', tracked.index, changed_lines[line])
    changed_lines[line] = nil
  end
  return members(tracked.index, line, '\255', count)
end

-- The job's own turn stays that of its arrival, from which its wait is counted.
function make_ready(job, turn)
  job.holder, has_new_ready[job.group] = '', true
  move(job, 'ready', job.rank .. ':' .. (turn or job.turn))
end

-- `state` is 'delayed' or 'retrying'.
function hold_until(job, state, time)
  job.holder, soonest_timers[job.group] = '', soonest_timers[job.group] or {}
  soonest_timers[job.group][state] = math.min(time, soonest_timers[job.group][state] or time)
  move(job, state, time_text(time) .. ':' .. job.turn)
end

function line_up(job)
  if job.key == '' then
    return make_ready(job)
  end
  local field = job.group .. ' ' .. job.key
  local active = tonumber(get(tracked.active, field)) or 0
  if active < tonumber(job.limit) and (active == 0 or not front_of_line(job, 1)[1]) then
    set(tracked.active, field, digits(active + 1))
    return make_ready(job)
  end
  change_line(job)
  move(job, 'line', job.key .. ':' .. job.turn)
end

-- For a job that is due. `after` is the entry of the last plain job that came before it.
function arrive(job, turn)
  job.turn, job.after = turn or next_turn(), read_stream().id
  if upkeep[job.group] then
    return move(job, 'delayed', STAGED .. ':' .. job.turn)
  end
  line_up(job)
end

-- More than one lets a key catch up with a limit that was raised.
local MAX_ADMITTED = 4

-- The next in line gets a new turn, behind the jobs of all other keys that are ready.
function admit_next(job)
  local field = job.group .. ' ' .. job.key
  local before = tonumber(get(tracked.active, field)) or 1
  local active = before - 1
  for _, member in ipairs(front_of_line(job, job.limit == '1' and 1 or MAX_ADMITTED)) do
    local waiting = job_of(member)
    if not waiting then
      change_line(job, member)
      set(tracked.active, field, digits(active + 1))
      return admit_next(job)
    end
    if active >= tonumber(waiting.limit) then
      break
    end
    active = active + 1
    make_ready(waiting, next_turn())
  end
  if active ~= before then
    set(tracked.active, field, active > 0 and digits(active))
  end
end

-- A batch is named by its follow-up job. Its record has the jobs that have not ended, those that
-- are done, and how many there are in all, which is known once the batch is sealed.
function read_batch(id)
  local open, done, total = string.match(get(tracked.batches, id) or '', '^(%d+) (%d+) (%d*)$')
  return open and { id = id, open = tonumber(open), done = tonumber(done), total = total }
end

function save_batch(batch)
  if batch.open > 0 or batch.total == '' then
    return set(tracked.batches, batch.id, string.format('%d %d %s', batch.open, batch.done, batch.total))
  end
  set(tracked.batches, batch.id, false)
  local counts = string.format('batch-done=%d&batch-failed=%d', batch.done, math.max(0, batch.total - batch.done))
  for _, number in pairs(group_numbers()) do
    local job = load_job(number, batch.id)
    if job and job.state == 'delayed' then
      job.headers = job.headers == '' and counts or job.headers .. '&' .. counts
      arrive(job)
    end
  end
end

local function release_shared(id, is_done)
  local shared = read_shared(id)
  if not shared then
    return set(tracked.bodies, id, false)
  end
  shared.groups, shared.is_done = shared.groups - 1, shared.is_done and is_done
  if shared.groups > 0 then
    has_released = true
    return save_shared(id, shared)
  end
  set(tracked.shared, id, false)
  set(tracked.bodies, id, false)
  if shared.unique ~= '' and get(tracked.unique, shared.unique) == id then
    set(tracked.unique, shared.unique, false)
  end
  local batch = shared.batch ~= '' and read_batch(shared.batch)
  if batch and batch.id == id then
    set(tracked.batches, id, false)
  elseif batch then
    batch.open, batch.done = batch.open - 1, batch.done + (shared.is_done and 1 or 0)
    save_batch(batch)
  end
end

-- Ends a job as 'done', 'cancelled' or 'dead'. Keeping a dead letter is up to the caller.
function conclude(job, state)
  if state ~= 'cancelled' and next(upkeep) then
    copy_to_newcomers(job)
  end
  leave_index(job)
  set(tracked.records, job.group .. ' ' .. job.id, false)
  count_backlog(job, -1)
  if job.key ~= '' and job.state ~= 'delayed' and job.state ~= 'line' then
    admit_next(job)
  end
  if has_flag(job, WATCHED) then
    announcements[#announcements + 1] = job.id
  end
  job.state, job.position, job.holder, job.flags = state, '', '', ''
  if state ~= 'dead' and job.keep ~= '0' then
    job.position, longest_keep = time_text(now + job.keep), math.max(longest_keep, tonumber(job.keep))
    set(ended.order, member_of(job), true)
    set(ended.records, job.group .. ' ' .. job.id, job)
  end
  release_shared(job.id, state == 'done')
end

-- Removes up to `limit` of the jobs that ended in `state` and are kept until before `time`. Says
-- whether that was all.
function forget_ended(number, state, time, limit)
  local expired = members(ended.order, number .. ' ' .. state .. ' ', time, limit)
  for _, member in ipairs(expired) do
    set(ended.order, member, false)
    set(ended.records, number .. ' ' .. string.match(member, '%S+$'), false)
    has_forgotten = true
  end
  return #expired < limit
end

-- Workers remove the ended jobs in steps. Expiry covers a queue that nobody uses any more, but it
-- frees a key in one go, so it is put off for a century while the jobs are many.
local function set_expiry_of_ended()
  local many, century = 1000, 3155760000000
  local count, ttl = redis.call('ZCARD', ended.order), redis.call('PTTL', ended.order)
  local is_put_off, wanted = ttl > century / 2, nil
  if count > many then
    wanted = not is_put_off and century
  elseif not is_put_off then
    wanted = longest_keep > math.max(ttl, 0) and longest_keep
  elseif count <= many / 2 then
    wanted = 1
    for _, member in ipairs(redis.call('ZRANGE', ended.order, '0', '-1')) do
      wanted = math.max(wanted, string.match(member, '(%d+) %S+$') - now)
    end
  end
  if wanted then
    redis.call('PEXPIRE', ended.order, digits(wanted))
    redis.call('PEXPIRE', ended.records, digits(wanted))
  end
end

local function wake_workers(numbers)
  if next(has_new_ready) then
    for name, number in pairs(numbers or group_numbers()) do
      if has_new_ready[number] then
        interrupt_reads(wakeups, name)
      end
    end
    redis.pcall('XADD', tracked_wakeups, 'NOMKSTREAM', 'MAXLEN', '1', '*', 'ready', '1')
  end
  for number, timers in pairs(soonest_timers) do
    for state, time in pairs(timers) do
      if string.sub(first_position(number, state) or '', 1, 13) == time_text(time) then
        return announce_due(time)
      end
    end
  end
end

-- The groups' numbers, once the backlog has needed them.
local numbers

local function write_backlog()
  numbers = group_numbers()
  for name, number in pairs(numbers) do
    local change = backlog_changes[number]
    if change and redis.call('HINCRBY', tracked_backlog, name, digits(change)) <= 0 then
      redis.call('HDEL', tracked_backlog, name)
    end
    -- The dashboard draws the group's throughput from this total.
    if change and change < 0 then
      redis.pcall('HINCRBY', tracked.state, 'ended:' .. number, digits(-change))
    end
  end
  backlog_changes = {}
end

-- Writes all changes so far. No job may be halfway through a step.
function flush()
  write_jobs()
  -- Without its job, a key that is taken would stay so for good.
  write_additions(tracked.active)
  write_additions(tracked.unique)
  write_additions(tracked.batches)
  if next(backlog_changes) then
    write_backlog()
  end
  -- Counted down twice, it would free a body that another group still needs.
  write_additions(tracked.shared)
  write_removals()
  changed_lines = {}
end

function commit()
  flush()
  if longest_keep > 0 or has_forgotten then
    set_expiry_of_ended()
  end
  wake_workers(numbers)
  if #announcements > 0 then
    -- If an ACL or a proxy refuses this, those who wait find out by polling.
    redis.pcall('PUBLISH', events, table.concat(announcements, ' '))
  end
end
