-- Writes the changes of several requests, each wholly or not at all.
-- KEYS: the sessions; one may appear several times
-- ARGV: for each key: the verifier that it must hold ('' to create it), the size limit, the plan,
--   the numbers of fields to set and to remove, the names and values to set, the names to remove.
--   The plan is '' or a JSON object with any of:
--     clear       remove all fields first
--     idle        renew for this many milliseconds, up to the deadline
--     seen        note that the session is in use, as renewing does too
--     kept_alive  the new value of the field `k`
--     if_absent   create it only if its key is free
--     verifier    that of the new ID; a rotation that has run already changes nothing
--     cookie      with verifier: the name of the cookie that carries the new ID
--     before      the Unix microsecond from which the caller may have stopped waiting
--     lifetime    start again, with a deadline this many milliseconds away
--     remembered  with lifetime: the idle timeout does not apply
--     user, grant, label  the sign-in
-- Reply: for each key -1 if the session is gone or has another ID, -2 if it would be too large,
--   -3 if it is too late, else its new time to live in milliseconds, or 0 if that is unchanged
-- Includes: client/clock.lua, session/lua/fields.lua

local LOST, TOO_LARGE, TOO_LATE, NO_PLAN = -1, -2, -3, {}
local MARK = string.byte(':')

local function apply_plan(plan, key, verifier)
  if not (plan.idle or plan.seen) then
    return 0
  end
  local now = read_clock()
  if plan.verifier then
    if plan.cookie then
      redis.call('HSET', key, 's', plan.verifier, 'c', plan.cookie)
    else
      redis.call('HSET', key, 's', plan.verifier)
    end
    if verifier ~= '' then
      redis.call('HSET', key, 'p', verifier, 'r', string.format('%d', now))
      -- If the user may not publish, long connections find out at their next check.
      redis.pcall('PUBLISH', key, '')
    end
  end
  if plan.lifetime then
    local remembered = plan.remembered and 1 or 0
    redis.call('HSET', key, 't', string.format('%d %d %d', now, now + plan.lifetime * 1000, remembered))
  end
  if plan.user then
    redis.call('HSET', key, 'u', plan.user, 'g', plan.grant)
    if plan.label then
      redis.call('HSET', key, 'l', plan.label)
    else
      redis.call('HDEL', key, 'l')
    end
  end
  local times, deadline = string.match(redis.call('HGET', key, 't') or '', '^(%d+ (%d+) %d)')
  local ttl = 0
  if plan.idle then
    ttl = math.max(1, math.min(plan.idle, math.floor(((tonumber(deadline) or now) - now) / 1000)))
    -- With PEXPIRE as its first write, a renewal also runs when Redis is out of memory.
    redis.call('PEXPIRE', key, string.format('%d', ttl))
  end
  if times and not plan.lifetime then
    redis.call('HSET', key, 't', string.format('%s %d', times, now))
  end
  if plan.kept_alive then
    redis.call('HSET', key, 'k', plan.kept_alive)
  end
  return ttl
end

local function save(key, verifier, limit, plan, first_set, first_removed, last)
  local before = 0
  if verifier ~= '' then
    local held = redis.pcall('HMGET', key, 's', 'n')
    if held.err and not string.find(held.err, 'WRONGTYPE', 1, true) then
      -- The same for every key, such as a missing permission: raise it.
      redis.call('HMGET', key, 's', 'n')
    end
    if held[1] ~= verifier then
      local has_run = plan.verifier and held[1] == plan.verifier
      return has_run and math.max(1, redis.call('PTTL', key)) or LOST
    end
    if plan.before and read_clock() >= plan.before then
      return TOO_LATE
    end
    before = tonumber(held[2]) or 0
  elseif plan.if_absent and redis.call('PTTL', key) ~= -2 then
    return LOST
  end

  -- A value is never empty, and the mark before a name does not count.
  local size = plan.clear and 0 or before
  local names = {}
  for i = first_set, first_removed - 1, 2 do
    names[#names + 1] = ARGV[i]
    size = size + (#ARGV[i] - 1) + #ARGV[i + 1]
  end
  for i = first_removed, last do
    names[#names + 1] = ARGV[i]
  end
  -- A new session has no fields to replace.
  if before > 0 and not plan.clear then
    local at = 0
    in_chunks(names, 1, #names, function(...)
      for _, old in ipairs(redis.call('HMGET', key, ...)) do
        at = at + 1
        size = size - (old and #names[at] - 1 + #old or 0)
      end
    end)
  end
  if size > limit and size > before then
    return TOO_LARGE
  end

  if plan.clear then
    delete_fields(key, function(name) return string.byte(name) == MARK end)
  end
  in_chunks(ARGV, first_set, first_removed - 1, function(...) redis.call('HSET', key, ...) end)
  in_chunks(ARGV, first_removed, last, function(...) redis.call('HDEL', key, ...) end)
  if size ~= before then
    redis.call('HSET', key, 'n', string.format('%d', size))
  end
  return apply_plan(plan, key, verifier)
end

local reply, at = {}, 1
for i = 1, #KEYS do
  local plan = ARGV[at + 2] == '' and NO_PLAN or cjson.decode(ARGV[at + 2])
  local first_removed = at + 5 + 2 * ARGV[at + 3]
  local last = first_removed + ARGV[at + 4] - 1
  reply[i] = save(KEYS[i], ARGV[at], tonumber(ARGV[at + 1]), plan, at + 5, first_removed, last)
  at = last + 1
end
return reply
