-- The stored form of a tracked job's record. No other file knows it.
-- Exports: fields_of, with_head, decode, encode, PROGRESS, RESULT, REASON, NO_DETAILS, set_detail, WATCHED
-- Exports: CANCELLED, UNSEALED, has_flag

local RECORD = '^([^ ]+) ([^ ]*) (%d+) ([^ ]*) ([^ ]*) ([^ ]*)() ([^ ]*) (%d+) (%d+) (%d+) ([^ ]*) ([^\n]*)\n()'

-- The head, which changes as the job moves: the state, position, attempts, turn, `after` and holder.
-- Then where the head ends; the flags, rank, keep, limit, key and headers; and where the details begin.
function fields_of(record)
  return string.match(record, RECORD)
end

-- `record` with another head.
function with_head(record, head_end, state, at, attempts, turn, after, holder)
  return state .. ' ' .. at .. ' ' .. attempts .. ' ' .. turn .. ' ' .. after .. ' ' .. holder .. string.sub(record, head_end)
end

function decode(number, id, record)
  local state, at, attempts, turn, after, holder, _, flags, rank, keep, limit, key, headers, rest = fields_of(record or '')
  return state and {
    group = number, id = id, state = state, position = at, attempts = attempts, turn = turn, after = after,
    holder = holder, flags = flags, rank = rank, keep = keep, limit = limit, key = key, headers = headers,
    details = string.sub(record, rest),
  }
end

function encode(job)
  return job.state .. ' ' .. job.position .. ' ' .. job.attempts .. ' ' .. job.turn .. ' ' .. job.after .. ' '
    .. job.holder .. ' ' .. job.flags .. ' ' .. job.rank .. ' ' .. job.keep .. ' ' .. job.limit .. ' '
    .. job.key .. ' ' .. job.headers .. '\n' .. job.details
end

-- A record's details are three lines, of which only the last can hold a line feed.
PROGRESS, RESULT, REASON = 1, 2, 3
NO_DETAILS = '\n\n'

function set_detail(job, which, text)
  local first = string.find(job.details, '\n', 1, true)
  local second = string.find(job.details, '\n', first + 1, true)
  local lines = {
    string.sub(job.details, 1, first - 1),
    string.sub(job.details, first + 1, second - 1),
    string.sub(job.details, second + 1),
  }
  lines[which] = text
  job.details = table.concat(lines, '\n')
end

WATCHED, CANCELLED, UNSEALED = 'w', 'c', 'u'

function has_flag(job, flag)
  return job.flags ~= '' and string.find(job.flags, flag, 1, true) ~= nil
end
