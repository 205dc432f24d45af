-- Renews an instance's lease in several rooms, applies its changes, and removes the members of dead ones.
--
-- A room is two sorted sets. Its leases score `instance:serial` with a deadline in Unix milliseconds.
-- Each change adds one to the serial, so a call that comes twice, late or after lost writes finds no
-- such name. The name `instance` alone, at 0, is one whose members are being removed.
-- Its members all score 0, and are found by how they begin. `|` stands for the byte 0:
--   m<member>|<data>       once for each member
--   r<member>|<instance>   who keeps it there
--   s<instance>|<member>   the same, by instance
--
-- KEYS: for each room its leases, whose name is also its channel, and its members
-- ARGV: the lease in milliseconds, the most members, the channel for notices and the database ('' on a Cluster);
--       then for each room: the instance ('' only to look), its serial, 1 to prolong the keys, the number
--       of changes, and for each of those: j (join), r (join even a full room) or l (leave), the member, its data
-- Reply: for each room {the outcome, the milliseconds until a lease can end or -1, the members that did not fit}
-- Includes: client/clock.lua, lua/common.lua, pubsub/lua/announce.lua

local DONE, EMPTIED, FORGOTTEN, UNKNOWN_FORMAT = 0, 1, 2, 3
-- Well above the longest lease, and the time between two calls that prolong the keys.
local KEY_TTL = '900000'

local call, _, now = redis.call, read_clock()
local lease, max_members = tonumber(ARGV[1]), tonumber(ARGV[2])
local may_sweep = 256
local leases, members, news

local function starting(text, limit)
  return call('ZRANGEBYLEX', members, '[' .. text .. '\0', '(' .. text .. '\1', 'LIMIT', '0', digits(limit))
end

local function tell(change, member, data)
  news[#news + 1] = change .. member .. '\0' .. digits(#data) .. '\0' .. data
end

local function join(instance, member, data, before)
  local entry = 'm' .. member .. '\0' .. data
  call('ZADD', members, '0', entry, '0', 'r' .. member .. '\0' .. instance, '0', 's' .. instance .. '\0' .. member)
  if before ~= entry then
    if before then call('ZREM', members, before) end
    tell(before and 'u' or 'j', member, data)
  end
end

local function leave(instance, member)
  local own = 'r' .. member .. '\0' .. instance
  local keepers, entry = starting('r' .. member, 2), nil
  if #keepers == 1 and keepers[1] == own then
    entry = starting('m' .. member, 1)[1]
    tell('l', member, '')
  end
  call('ZREM', members, own, 's' .. instance .. '\0' .. member, entry or own)
end

local function apply(instance, first, count, refused)
  local room
  for at = first, first + 3 * count - 1, 3 do
    local change, member = ARGV[at], ARGV[at + 1]
    if change == 'l' then
      leave(instance, member)
      room = nil
    else
      local before = starting('m' .. member, 1)[1]
      room = room or max_members - call('ZLEXCOUNT', members, '[m', '(n')
      if before or room > 0 or change == 'r' then
        join(instance, member, ARGV[at + 2], before)
        room = room - (before and 0 or 1)
      else
        refused[#refused + 1] = member
      end
    end
  end
end

local function update(instance, serial, first, count, refused)
  local name, deadline = instance .. ':' .. digits(serial), digits(now + lease)
  local next_name = instance .. ':' .. digits(serial + 1)
  if serial == 0 and starting('s' .. instance, 1)[1] or serial > 0 and not call('ZSCORE', leases, name) then
    return count > 0 and call('ZSCORE', leases, next_name) and DONE or FORGOTTEN
  end
  -- A full Redis refuses a script only at its first write, and never this one. So it takes all but joins.
  if count == 0 then
    call('ZREM', leases, '')
    call('ZADD', leases, deadline, name)
    return DONE
  end
  apply(instance, first, count, refused)
  local is_empty = not starting('s' .. instance, 1)[1]
  if not is_empty then
    call('ZADD', leases, deadline, next_name)
  end
  call('ZREM', leases, name)
  return is_empty and EMPTIED or DONE
end

-- Gives the milliseconds until there can be more to do, or -1 if the room is empty.
local function sweep(oldest)
  while oldest[1] and tonumber(oldest[2]) <= now and may_sweep > 0 do
    local instance = string.match(oldest[1], '^[^:]*')
    if instance ~= oldest[1] then
      call('ZREM', leases, '')
      call('ZADD', leases, '0', instance)
      call('ZREM', leases, oldest[1])
    end
    local entries = starting('s' .. instance, may_sweep)
    for _, entry in ipairs(entries) do
      leave(instance, string.sub(entry, #instance + 3))
    end
    if #entries < may_sweep then
      call('ZREM', leases, instance)
    end
    may_sweep = may_sweep - #entries - 1
    oldest = call('ZRANGE', leases, '0', '0', 'WITHSCORES')
  end
  return oldest[1] and math.floor(math.max(tonumber(oldest[2]) - now, 0)) or -1
end

local replies, at = {}, 5
for room = 1, #KEYS, 2 do
  leases, members, news = KEYS[room], KEYS[room + 1], {}
  local instance, count = ARGV[at], tonumber(ARGV[at + 3])
  local outcome, wait, refused = DONE, -1, {}
  local oldest = redis.pcall('ZRANGE', leases, '0', '0', 'WITHSCORES')
  if not oldest.err then
    if instance ~= '' then
      outcome = update(instance, tonumber(ARGV[at + 1]), at + 4, count, refused)
    end
    -- The lease that looks overdue may be the one that has just been renewed.
    if count > 0 or oldest[1] and tonumber(oldest[2]) <= now then
      oldest = call('ZRANGE', leases, '0', '0', 'WITHSCORES')
    end
    wait = sweep(oldest)
    if count > 0 or ARGV[at + 2] == '1' then
      call('PEXPIRE', leases, KEY_TTL)
      call('PEXPIRE', members, KEY_TTL)
    end
    if news[1] then
      announce(true, leases, table.concat(news), ARGV[3] ~= '' and ARGV[3] or nil, ARGV[4])
    end
  elseif string.find(oldest.err, 'WRONGTYPE', 1, true) then
    outcome = UNKNOWN_FORMAT
  else
    -- Any other refusal, such as a missing permission, is the same for every room: raise it.
    call('ZRANGE', leases, '0', '0')
  end
  replies[#replies + 1], at = { outcome, wait, refused }, at + 4 + 3 * count
end
return replies
