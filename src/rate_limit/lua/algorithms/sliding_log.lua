-- The key is a sorted set with an entry for each call that took units.
-- The score is the time in Unix microseconds. The member is `before:units`, where `before` is the sum
-- of all earlier units modulo 2^48, so that the two ends of the log give its total.
-- Includes: rate_limit/lua/now.lua
-- Exports: sliding_log

function sliding_log()
  local log = {}
  local WRAP, MAX_TRIMMED, MAX_REWOUND = 2 ^ 48, '64', 128

  local function entry(found)
    local before, units = match(found[1] or '', '^(%d+):(%d+)$')
    return before and {
      member = found[1], before = tonumber(before), units = tonumber(units), at = tonumber(found[2]),
    }
  end

  local function entry_at(key, rank)
    return entry(redis.call('ZRANGE', key, rank, rank, 'WITHSCORES'))
  end

  -- The units from the oldest live entry up to and including `last`.
  local function units_through(c, last)
    return (last.before + last.units - c.oldest.before) % WRAP
  end

  local function load(c)
    local found = redis.pcall('ZRANGEBYSCORE', c.key, '(' .. c.cutoff, '+inf', 'WITHSCORES', 'LIMIT', '0', '1')
    if found.err then
      if string.find(found.err, 'WRONGTYPE', 1, true) then return nil end
      error(found)
    end
    c.stored, c.pending, c.oldest, c.newest = 0, 0, nil, nil
    if found[1] then
      c.oldest, c.newest = entry(found), entry_at(c.key, '-1')
      if not (c.oldest and c.newest) then return nil end
      c.stored = units_through(c, c.newest)
    end
    return c
  end

  function log.read(key, _, rule)
    return load({ key = key, cutoff = format('%d', now_micros - rule.window * 1000) })
  end

  function log.room(c, rule)
    return rule.capacity - c.stored - c.pending
  end

  -- The time of the entry whose expiry brings the units freed to `needed`.
  local function freed_at(c, needed)
    if needed > c.stored then return c.pending_at end
    if needed <= c.oldest.units then return c.oldest.at end
    local low = redis.call('ZCOUNT', c.key, '-inf', c.cutoff)
    local high, at = redis.call('ZCARD', c.key) - 1, c.newest.at
    while low < high do
      local rank = floor((low + high) / 2)
      local middle = entry_at(c.key, format('%d', rank))
      if middle and units_through(c, middle) >= needed then
        high, at = rank, middle.at
      else
        low = rank + 1
      end
    end
    return at
  end

  function log.wait(c, rule, units)
    local at = freed_at(c, c.stored + c.pending + units - rule.capacity)
    return (at - now_micros) / 1000 + rule.window
  end

  function log.last_turn(c)
    local at = c.pending > 0 and c.pending_at or c.newest and c.newest.at or 0
    return (at - now_micros) / 1000
  end

  local function add(c, at, before, units)
    redis.call('ZADD', c.key, format('%d', at), format('%d:%d', before % WRAP, units))
  end

  local function append(c)
    local newest = c.newest
    -- Entries with equal scores would be ordered by their text, so they are merged.
    if newest and newest.at == c.pending_at then
      add(c, newest.at, newest.before, newest.units + c.pending)
      redis.call('ZREM', c.key, newest.member)
    else
      add(c, c.pending_at, newest and newest.before + newest.units or 0, c.pending)
    end
  end

  -- Units are logged at the latest time at which they may be spent. Times never go backwards,
  -- whatever the clock does.
  function log.take(c, _, units, delay)
    local at = max(now_micros + floor(delay * 1000 + 0.5), c.newest and c.newest.at or 0)
    if c.pending > 0 and at > c.pending_at then
      append(c)
      load(c)
    end
    c.pending_at = c.pending > 0 and c.pending_at or at
    c.pending = c.pending + units
  end

  function log.overrun(c, rule, units)
    log.take(c, rule, units, 0)
  end

  function log.lasts(c, rule)
    local at = c.pending > 0 and c.pending_at or c.newest and c.newest.at
    return at and ceil(at / 1000) + rule.window, at and at > now_micros
  end

  -- A long log is made anew from a sample. Each entry then takes in those since the one before it.
  function log.rewind(c, rule, _, step)
    local first = redis.call('ZCOUNT', c.key, '-inf', format('%d', c.cutoff + step * 1000))
    local count = redis.call('ZCARD', c.key) - first
    local sample, size = {}, min(count, MAX_REWOUND)
    local start = size > 0 and entry_at(c.key, format('%d', first))
    for i = 1, size do
      sample[#sample + 1] = entry_at(c.key, format('%d', first + ceil(i * count / size) - 1))
    end
    redis.call('UNLINK', c.key)
    local before = start and start.before
    for _, last in ipairs(sample) do
      local units = before and (last.before + last.units - before) % WRAP or WRAP
      -- The sums begin anew after a time with no live entry.
      if units > WRAP / 2 or units == 0 then before, units = last.before, last.units end
      add(c, last.at - step * 1000, before, units)
      before = before + units
    end
    return log.read(c.key, nil, rule)
  end

  function log.write(c, rule)
    if c.pending > 0 then append(c) end
    local ends = log.lasts(c, rule)
    if ends then redis.call('PEXPIREAT', c.key, expiry(ends, now)) end
    -- A call adds no more entries than this to its logs, so the trimming keeps up.
    local last = tonumber(redis.call('ZRANGE', c.key, MAX_TRIMMED, MAX_TRIMMED, 'WITHSCORES')[2])
    redis.call('ZREMRANGEBYSCORE', c.key, '-inf', format('%d', min(last or math.huge, tonumber(c.cutoff))))
  end

  -- How many of `units` can be given back by removing `entries` at most.
  function log.portion(c, units, entries)
    if units <= entries or not c.newest then return units end
    if entries == 0 then return 0 end
    local first = entry_at(c.key, format('%d', -entries))
    if not first or first.at <= c.oldest.at then return units end
    return min(units, c.pending + (c.newest.before + c.newest.units - first.before) % WRAP)
  end

  -- The newest units go, since the sums allow no gap in the middle.
  function log.give(c, rule, units, taken_at)
    if taken_at + rule.window <= now then return end
    local unwritten = min(units, c.pending)
    c.pending, units = c.pending - unwritten, min(units - unwritten, c.stored)
    if units == 0 then return end
    -- While its slot is being moved, a key that has been emptied cannot be touched again. So an
    -- entry that is already too old keeps it until `write` trims the log.
    if units == c.stored then add(c, 0, 0, 0) end
    local last = c.newest
    while last do
      if last.units > units then add(c, last.at, last.before, last.units - units) end
      redis.call('ZREM', c.key, last.member)
      units = units - last.units
      last = units > 0 and entry_at(c.key, '-1')
    end
    if not load(c) then c.stored, c.oldest, c.newest = 0, nil, nil end
  end

  return log
end
