-- Describes a job of either kind as a row: its ID, state, attempts, details, body, rank, ordering
-- key, headers, and when it is due or 0.
-- Includes: queue/lua/admin/known_group.lua, queue/lua/tracked/records.lua
-- Exports: number, tracked_row, plain_row, JOB_SETS, row_in_set, ended_row

group = group or { delivered = position('0-0'), pending = 0 }
number = number_seen_by(group_name)

function tracked_row(job, body)
  local state, attempts, due = job.state, tonumber(job.attempts), 0
  if state == 'ready' or state == 'line' then
    state = 'waiting'
  elseif state == 'running' then
    state, attempts = has_flag(job, CANCELLED) and 'cancelled' or state, attempts + 1
  elseif (state == 'delayed' or state == 'retrying') and not has_flag(job, UNSEALED) then
    local time = string.sub(job.position, 1, 13)
    due = time == NEVER and 0 or tonumber(time)
  end
  return { job.id, state, attempts, job.details, body or false, job.rank, job.key, job.headers, due }
end

function plain_row(job, state, due)
  spent = spent + RECORD_COST + #job.body
  local attempts = job.attempts + ((state == 'running' or state == 'done') and 1 or 0)
  return { job.id, state, attempts, NO_DETAILS .. job.reason, job.body, PLAIN_RANK, '', '', due or 0 }
end

JOB_SETS = { delayed = delayed, retrying = backoff, dead = dead }

function row_in_set(state, id)
  local job = job_in(JOB_SETS[state], id)
  if not job then
    return nil
  elseif state ~= 'dead' then
    return plain_row(job, state, tonumber((redis.call('ZSCORE', JOB_SETS[state].order, id))))
  end
  local row, record = plain_row(job, state), read_record(number, id, redis.call('HGET', dead_tracked, id))
  if record then
    record.attempts = job.attempts
    set_detail(record, REASON, job.reason)
    return tracked_row(record, job.body)
  end
  return row
end

function ended_row(id)
  local job = read_record(number, id, redis.call('HGET', ended.records, number .. ' ' .. id))
  return job and tonumber(job.position) >= now and tracked_row(job)
end
