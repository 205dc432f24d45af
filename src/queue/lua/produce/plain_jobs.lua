-- Adds the plain jobs that the keys and arguments have left, and gives `replies`. See enqueue.lua.
-- Includes: queue/lua/shared/queue.lua
-- Exports: replies

-- Finding the tail can copy a large job, so it waits until it is needed. Until then the backlog is
-- the most that it can be.
local length = redis.call('XLEN', stream)
local groups, tail = groups_of(stream, length > 0), nil
local backlog = depth({ serial = math.huge, length = length }, groups)
local is_backlog_exact = #groups == 0

local function has_room(bound)
  if backlog >= bound and not is_backlog_exact then
    tail = tail or read_tail(groups, length)
    backlog, is_backlog_exact = depth(tail, groups), true
  end
  return backlog < bound
end

-- With this, each of the queue's keys has been read, so a wrong type fails before any write.
local has_delayed = redis.call('HLEN', delayed.records) > 0

local function add(body, when, index)
  local due = due_time(when)
  if due <= now then
    tail = tail or read_tail(groups, length)
    return append(tail, 'job', body)
  end
  if not has_delayed then
    -- Or it would be the worker that finds out, when the job is due.
    has_delayed = true
    check_entry_ids()
  end
  -- The microsecond and the place in the batch make it unique, unless the clock was set back.
  local serial = now_micros % 1000 * 1000 + index + (is_delay(when) and AFTER_A_DELAY or 0)
  local id
  repeat
    id, serial = string.format('%d-d%06d', now, serial), serial + 1
  until redis.call('HEXISTS', delayed.records, id) == 0
  add_to(delayed, due, { id = id, attempts = 0, reason = '', body = body })
  return id
end

replies = {}
local bound_text, bound
for job = 1, math.floor((#ARGV - arguments_taken) / 4) do
  -- A job with a `ttl` has a deduplication key.
  local body, max_backlog, when, ttl = next_arguments(4)
  local key = ttl ~= '' and next_keys(1)
  local original = key and redis.pcall('GET', key)
  if max_backlog ~= bound_text then
    bound_text, bound = max_backlog, tonumber(max_backlog)
  end
  if original then
    replies[job] = type(original) == 'table' and 'broken' or '=' .. original
  elseif not has_room(bound) then
    replies[job] = 'full'
  else
    replies[job], backlog = add(body, when, job - 1), backlog + 1
    if key then
      redis.call('SET', key, replies[job], 'PX', ttl)
    end
  end
end
-- One more argument follows the jobs if the queue has a retention.
if arguments_taken < #ARGV then
  ask_for_retention(tonumber((next_arguments(1))))
end
announce_first(delayed)
