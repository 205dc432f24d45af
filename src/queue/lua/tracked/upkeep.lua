-- Gives a new group its tracked jobs, and takes them from a deleted one. Both go in bounded steps,
-- and Redis holds what is left to do, so any worker completes what another process began.
--
--   copying CURSOR  The group gets a copy of each job in the index. All its due jobs are staged.
--   admitting       They are lined up in the order of their turns. Then its workers may take jobs.
--   deleting        Its jobs are ended, which frees their unique keys and their batches.
--
-- Each step gives the group's next task, or nil.
-- Includes: queue/lua/tracked/flow.lua, queue/lua/tracked/groups.lua
-- Exports: name_of_deleted, first_newcomer, take_step, remove_if_unused

local function copy_some(number, cursor)
  local page = redis.call('ZRANGEBYLEX', tracked.index, '(' .. cursor, '+', 'LIMIT', '0', digits(MAX_MOVES))
  for _, member in ipairs(page) do
    local source = string.match(member, '^%d+')
    if not has_budget() then
      return COPYING .. cursor
    elseif source == number or upkeep[source] == DELETING then
      return COPYING .. source .. ' ~'
    end
    local job = job_of(member)
    if job then
      copy_to_newcomers(job)
    end
    cursor = member
  end
  return #page < MAX_MOVES and ADMITTING or COPYING .. cursor
end

-- Acts on the first jobs whose members are in these bounds, and says whether there were any.
local function for_some(prefix, below, act)
  local page = members(tracked.index, prefix, below, MAX_MOVES)
  for _, member in ipairs(page) do
    local job = has_budget() and job_of(member)
    if job then
      act(job)
    end
  end
  return #page > 0
end

local function admit_some(number)
  return for_some(number .. ' delayed ', time_text(1), line_up) and ADMITTING or nil
end

-- No group can have this name, which is not UTF-8.
function name_of_deleted(number)
  return '\255' .. number
end

local function delete_some(number)
  local has_more = for_some(number .. ' ', '\255', function(job)
    -- Whether it counts as done in its batch is up to the other groups.
    job.keep = '0'
    conclude(job, has_flag(job, CANCELLED) and 'cancelled' or 'done')
  end)
  has_new_ready[number] = nil
  for _, state in ipairs({ 'done', 'cancelled' }) do
    if not forget_ended(number, state, NEVER, MAX_MOVES) then
      has_more, spent = true, spent + MAX_MOVES * RECORD_COST
    end
  end
  if has_more then
    return DELETING
  end
  redis.call('HDEL', tracked.groups, name_of_deleted(number))
  redis.call('HDEL', tracked_backlog, name_of_deleted(number))
  redis.call('HDEL', tracked.state, 'ended:' .. number)
end

function first_newcomer()
  for number, task in pairs(upkeep) do
    if task ~= DELETING then
      return number
    end
  end
end

function take_step()
  local number = first_newcomer() or next(upkeep)
  local task = upkeep[number]
  if task == DELETING then
    upkeep[number] = delete_some(number)
  elseif task == ADMITTING then
    upkeep[number] = admit_some(number)
  else
    upkeep[number] = copy_some(number, string.sub(task, #COPYING + 1))
  end
  spent = spent + RECORD_COST
  flush()
end

-- A queue without groups keeps only the keys that hold jobs.
function remove_if_unused()
  if #groups_of(stream) > 0 then
    return
  end
  if redis.call('XLEN', stream) == 0 then
    redis.call('UNLINK', stream, cancelled)
  end
  if not next(upkeep) and redis.call('EXISTS', tracked.index) == 0 then
    redis.call('UNLINK', tracked.state, tracked.groups, ended.order, ended.records)
  end
end
