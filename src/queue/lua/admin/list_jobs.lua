-- Reads a page of the jobs in one state, from each of the places that hold such jobs in turn.
-- KEYS: the queue's, the group's, the tracked jobs'
-- ARGV: the group's name, the state, the most rows, the cursor
-- Reply: their rows; and the cursor of the next page, or nil
-- Includes: queue/lua/admin/rows.lua

local state, limit, cursor = next_arguments(3)
local source, after = string.match(cursor, '^(%d) (.*)$')
source, limit = tonumber(source), tonumber(limit)

-- A source gives the position and the row of the job after `after`, which is '' at first. The row
-- can be missing. Without a position the source has ended.

local function in_index(key, index_state, start)
  return function()
    local prefix = number and number .. ' ' .. index_state .. ' '
    local from = after ~= '' and after or start or ''
    local member = number and redis.call('ZRANGEBYLEX', key, '(' .. prefix .. from, '(' .. prefix .. '\255', 'LIMIT', '0', '1')[1]
    if member then
      local id = string.match(member, '%S+$')
      local job = key == tracked.index and load_job(number, id)
      return string.sub(member, #prefix + 1), job and tracked_row(job, body_of(job)) or key == ended.order and ended_row(id)
    end
  end
end

local function in_set()
  local order, rank = JOB_SETS[state].order, 0
  local score, id = string.match(after, '^(%d+) (.*)$')
  if score then
    -- If the last job has left, those of the same millisecond are read again.
    local is_there = tonumber((redis.call('ZSCORE', order, id))) == tonumber(score)
    rank = is_there and redis.call('ZRANK', order, id) + 1 or redis.call('ZCOUNT', order, '-inf', '(' .. score)
  end
  local found = redis.call('ZRANGE', order, digits(rank), digits(rank), 'WITHSCORES')
  if found[1] then
    return digits(found[2]) .. ' ' .. found[1], row_in_set(state, found[1])
  end
end

local function entries_after(start)
  local is_later = string.find(after, '^%d+%-%d+$') and is_before(start, position(after))
  return '(' .. (is_later and after or entry_id(start))
end

local function in_stream(key, start)
  return function()
    local entry = redis.call('XRANGE', key, entries_after(start), '+', 'COUNT', '1')[1]
    if entry then
      return entry[1], plain_row(job_from(entry), state)
    end
  end
end

local function pending()
  local found = group.pending > 0 and redis.call('XPENDING', stream, group_name, entries_after(position('0-0')), '+', '1')[1]
  if found then
    local job = job_at(stream, found[1])
    return found[1], job and plain_row(job, state)
  end
end

local sources = ({
  waiting = { in_index(tracked.index, 'ready'), in_stream(stream, group.delivered), in_index(tracked.index, 'line') },
  running = { in_index(tracked.index, state), pending, in_stream(retry_stream, position('0-0')) },
  delayed = { in_index(tracked.index, state), in_set },
  retrying = { in_index(tracked.index, state), in_set },
  dead = { in_set },
})[state] or { in_index(ended.order, state, time_text(now)) }

local rows, has_advanced = {}, false
while sources[source] do
  local at, row = sources[source]()
  if not at then
    source, after = source + 1, ''
  elseif #rows >= limit or (has_advanced and not has_budget()) then
    return { rows, digits(source) .. ' ' .. after }
  else
    after, has_advanced = at, true
    -- A job that was cancelled as it ran is listed once its handler has stopped.
    rows[#rows + 1] = row and row[2] == state and row or nil
  end
end
return { rows, false }
