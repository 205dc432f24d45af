-- The steps that nearly every job takes: it starts, it succeeds, and the next of its line moves up.
-- These edit the text of many records and write at once, which costs Redis a third less than the
-- general way in flow.lua. So no change to the index or a record may be waiting for `commit`.
-- Includes: queue/lua/tracked/working.lua
-- Exports: SHORTCUT_SIZE, start_all, succeed_all

local call, match, sub = redis.call, string.match, string.sub
local prefix = number and number .. ' '

-- A record can hold 50 KiB of headers, so only this many are read between looks at the budget.
SHORTCUT_SIZE = 32

-- Gives the field of each job's record, and the record or ''.
local function read_records(ids)
  local fields = {}
  for i = 1, #ids do
    fields[i] = prefix .. ids[i]
  end
  local records = ids[1] and call('HMGET', tracked.records, unpack(fields)) or {}
  for i = 1, #ids do
    records[i] = records[i] or ''
    spent = spent + RECORD_COST + #records[i]
  end
  return fields, records
end

-- The length of `ready RANK:TURN `, with which a record begins and a member goes on after its prefix.
local READY_SIZE = 29
local READY = '^(([^ ]+) [^ ]* ([^ ]*) )() [^ ]* ([^ ]+) [^ ]* [^ ]* [^ ]* ([^\n]*)'

-- Starts the jobs of the `ready` members, until `may_start` declines one's rank and `after`. It adds
-- the ID, attempts, headers and body of each to `taken`, and gives the number of members that went.
function start_all(ready, holder, may_start, taken)
  local ids = {}
  for i = 1, #ready do
    ids[i] = sub(ready[i], #prefix + READY_SIZE + 1)
  end
  local fields, records = read_records(ids)
  local head, written, running, passed = 'running ' .. deadline .. ' ', {}, {}, 0
  for i = 1, #ids do
    local id, record, at, last = ids[i], records[i], #written, #taken
    local kept, attempts, after, rest, rank, headers = match(record, READY, READY_SIZE + 1)
    -- A member without its record is dropped.
    if kept and prefix .. sub(record, 1, READY_SIZE) .. id == ready[i] then
      if last > 0 and not has_budget() or not may_start(rank, after) then
        break
      end
      running[at + 1], running[at + 2] = '0', prefix .. head .. id
      written[at + 1], written[at + 2] = fields[i], head .. kept .. holder .. sub(record, rest)
      local body = body_of({ id = id })
      taken[last + 1], taken[last + 2], taken[last + 3], taken[last + 4] = id, attempts, headers, body
    end
    passed = i
  end
  call_in_chunks('ZADD', tracked.index, running)
  call_in_chunks('HSET', tracked.records, written)
  if passed > 0 then
    call('ZREM', tracked.index, unpack(ready, 1, passed))
  end
  return passed
end

-- The record of a job whose key runs one at a time.
local IN_LINE = '^line ([^ ]+) ()[^ ]+ [^ ]* [^ ]*  [^ ]* ([^ ]+) [^ ]+ 1 '

-- As `admit_next`, for each of `jobs`.
local function admit_all(jobs)
  local keys, fronts, ids, owners, others = {}, {}, {}, {}, {}
  for i = 1, #jobs do
    keys[i] = prefix .. jobs[i].key
  end
  for i, active in ipairs(call('HMGET', tracked.active, unpack(keys))) do
    local line, at = line_of(jobs[i]), #fronts + 1
    fronts[at] = active == '1' and members(tracked.index, line, '\255', 1)[1] or nil
    if fronts[at] then
      -- The ID follows a turn of 16 digits and a space.
      ids[at], owners[at] = sub(fronts[at], #line + 18), jobs[i]
    elseif active == '1' then
      set(tracked.active, keys[i], false)
    else
      others[#others + 1] = jobs[i]
    end
  end
  local fields, records = read_records(ids)
  local left, ready, written = {}, {}, {}
  for i = 1, #ids do
    local stored_at, rest, rank = match(records[i], IN_LINE)
    if stored_at and prefix .. 'line ' .. stored_at .. ' ' .. ids[i] == fronts[i] then
      local head, at = 'ready ' .. rank .. ':' .. next_turn() .. ' ', #written
      left[#left + 1], ready[at + 1], ready[at + 2] = fronts[i], '0', prefix .. head .. ids[i]
      written[at + 1], written[at + 2] = fields[i], head .. sub(records[i], rest)
      has_new_ready[number] = true
    else
      others[#others + 1] = owners[i]
    end
  end
  call_in_chunks('ZADD', tracked.index, ready)
  call_in_chunks('HSET', tracked.records, written)
  call_in_chunks('ZREM', tracked.index, left)
  for _, job in ipairs(others) do
    admit_next(job)
  end
  flush(tracked.index)
  flush(tracked.records)
  flush(tracked.active)
end

-- The record of a job without flags.
local RUNNING = '^running ([^ ]+) ([^ ]+)( [^ ]* [^ ]* )([^ ]*)()  [^ ]+ ([^ ]+) ([^ ]+) ([^ ]*)'

-- Ends jobs as done, and gives their number. It stops at one that is not its holder's, has a flag,
-- or shares something with other groups or jobs.
function succeed_all(ids, holders)
  local shared, fields, records = call('HMGET', tracked.shared, unpack(ids)), read_records(ids)
  local left, written, done, keyed, is_over, known_keep, head = {}, {}, {}, {}, {}, nil, nil
  for i = 1, #ids do
    local id, at = ids[i], #written
    local stored_at, attempts, kept, holder, rest, keep, limit, key = match(records[i], RUNNING)
    if holder ~= holders[i] or shared[i] or is_over[id] then
      break
    end
    is_over[id], left[i] = true, prefix .. 'running ' .. stored_at .. ' ' .. id
    if keep ~= known_keep then
      known_keep, head, longest_keep = keep, 'done ' .. time_text(now + keep) .. ' ', math.max(longest_keep, keep)
    end
    if keep ~= '0' then
      done[at + 1], done[at + 2] = '0', prefix .. head .. id
      written[at + 1], written[at + 2] = fields[i], head .. digits(attempts + 1) .. kept .. sub(records[i], rest)
    end
    keyed[#keyed + 1] = key ~= '' and { group = number, key = key, limit = limit } or nil
  end
  if left[1] then
    call_in_chunks('ZADD', ended.order, done)
    call_in_chunks('HSET', ended.records, written)
    call('ZREM', tracked.index, unpack(left))
    call('HDEL', tracked.records, unpack(fields, 1, #left))
    call('HDEL', tracked.bodies, unpack(ids, 1, #left))
    count_backlog({ group = number }, -#left)
  end
  if keyed[1] then
    admit_all(keyed)
  end
  return #left
end
