-- Reads and writes the records of tracked jobs. Writes are gathered until `commit`, which saves
-- commands and lets a script fail before it has changed anything.
-- Includes: queue/lua/tracked/keys.lua, queue/lua/tracked/codec.lua
-- Exports: spent, RECORD_COST, has_budget, set, get, call_in_chunks, write_additions, write_removals
-- Exports: read_record
-- Exports: load_job, save_job, member_of, line_of, job_of, body_of, members, time_text, NEVER, STAGED

local format = redis.call('HGET', tracked.state, 'format')
if format and format ~= '1' then
  return redis.error_reply('UNKNOWNFORMAT tracked jobs have a later format')
end

-- What this call has read and written, in bytes. Each record counts for a little more than its size.
spent, RECORD_COST = 0, 256

function has_budget()
  return spent < MAX_MOVED_BYTES
end

-- For each key, the new value of each field or member. False removes one.
local changes = {}

function set(key, name, value)
  local changed = changes[key]
  if not changed then
    changed = {}
    changes[key] = changed
  end
  changed[name] = value
end

function get(key, field)
  local value = changes[key] and changes[key][field]
  if value == nil then
    return redis.call('HGET', key, field)
  end
  return value
end

-- `unpack` fails near 8,000 items.
local MAX_WORDS = 1000

function call_in_chunks(command, key, words)
  for first = 1, #words, MAX_WORDS do
    redis.call(command, key, unpack(words, first, math.min(#words, first + MAX_WORDS - 1)))
  end
end

local function is_sorted_set(key)
  return key == tracked.index or key == ended.order
end

function write_additions(key)
  local changed = changes[key]
  if not changed then
    return
  end
  local words, count, is_sorted = {}, 0, is_sorted_set(key)
  for name, value in pairs(changed) do
    if value then
      if is_sorted then
        words[count + 1], words[count + 2] = '0', name
      else
        words[count + 1], words[count + 2] = name, type(value) == 'table' and encode(value) or value
      end
      count, changed[name] = count + 2, nil
    end
  end
  call_in_chunks(is_sorted and 'ZADD' or 'HSET', key, words)
end

-- The additions of every key must have been written.
function write_removals()
  for key, changed in pairs(changes) do
    local names = {}
    for name in pairs(changed) do
      names[#names + 1] = name
    end
    call_in_chunks(is_sorted_set(key) and 'ZREM' or 'HDEL', key, names)
  end
  changes = {}
end

function read_record(number, id, record)
  spent = spent + RECORD_COST + #(record or '')
  return decode(number, id, record)
end

-- A job that the group has yet to finish, or nil.
function load_job(number, id)
  local record = get(tracked.records, number .. ' ' .. id)
  return type(record) == 'table' and record or read_record(number, id, record)
end

function save_job(job)
  spent = spent + RECORD_COST + #job.headers
  set(tracked.records, job.group .. ' ' .. job.id, job)
end

function member_of(job)
  return job.group .. ' ' .. job.state .. ' ' .. job.position .. ' ' .. job.id
end

function line_of(job)
  return job.group .. ' line ' .. job.key .. ':'
end

-- The job that a member of the index stands for. A member without its record is dropped.
function job_of(member)
  local job = load_job(string.match(member, '^(%d+) %a+ [^ ]+ (.*)'))
  if job and member_of(job) == member then
    return job
  end
  set(tracked.index, member, false)
end

function body_of(job)
  local body = get(tracked.bodies, job.id) or '?'
  spent = spent + #body
  return body
end

-- Up to `limit` members that begin with `prefix`, and then with something less than `below`.
function members(key, prefix, below, limit)
  return redis.call('ZRANGEBYLEX', key, '(' .. prefix, '(' .. prefix .. below, 'LIMIT', '0', digits(limit))
end

-- Times have a fixed width in members, so that they sort as text.
function time_text(millis)
  return string.format('%013d', millis)
end

-- The time of a job that no timer will start.
NEVER = '9999999999999'

-- The time of a job that is due, in a new group that has yet to put its jobs in order.
STAGED = '0000000000000'
