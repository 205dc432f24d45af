-- What a worker does with the tracked jobs that it holds.
-- ARGV: the worker's token, its lease in ms
-- Includes: queue/lua/shared/worker.lua, queue/lua/tracked/flow.lua
-- Exports: token, lease, number, deadline, bury, settle

-- A job's holder is the worker's token and the serial number of the take.
token, lease = next_arguments(2)
number = number_seen_by(group_name)
deadline = time_text(now + lease)

-- The dead letter is a plain one, so that both kinds share one list. The record is kept for a requeue,
-- with the job's unique key and its batch in place of a position.
function bury(job, reason)
  local shared = read_shared(job.id)
  add_to(dead, now, { id = job.id, attempts = tonumber(job.attempts), reason = reason, body = body_of(job) })
  conclude(job, 'dead')
  if shared then
    job.position = (string.match(shared.unique, '^unique:.*') or '') .. '/' .. (shared.batch ~= job.id and shared.batch or '')
  end
  redis.call('HSET', dead_tracked, job.id, encode(job))
  return 'dead'
end

-- Ends a run. The verdicts and outcomes are those of report.lua.
function settle(job, verdict, detail)
  local offer = verdict == 'undecodable' and next_offer(job.id)
  if verdict ~= 'released' and verdict ~= 'postponed' and not offer then
    job.attempts = digits(job.attempts + 1)
  end
  if has_flag(job, CANCELLED) then
    conclude(job, 'cancelled')
    return 'cancelled'
  elseif verdict == 'done' then
    if detail ~= '' then
      set_detail(job, RESULT, detail)
    end
    conclude(job, 'done')
    return verdict
  elseif verdict == 'released' then
    make_ready(job)
    return verdict
  elseif verdict == 'postponed' then
    hold_until(job, 'retrying', now + detail)
    return verdict
  end
  set_detail(job, REASON, detail)
  if offer then
    hold_until(job, 'retrying', offer)
    return 'postponed'
  elseif verdict == 'hopeless' or tonumber(job.attempts) >= max_attempts then
    return bury(job, detail)
  end
  hold_until(job, 'retrying', retry_time(tonumber(job.attempts), verdict))
  return 'retried'
end
