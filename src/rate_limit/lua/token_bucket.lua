-- Part of decide.lua. The key holds the Unix time in nanoseconds at which the bucket is full again.
-- That is too large for a Lua number, so the counter holds the nanoseconds until then: the debt.
local function token_bucket()
  local bucket = {}

  function bucket.read(_, value)
    if not value then return { debt = 0 } end
    local full_seconds, full_nanos = match(value, '^(%d%d%d%d%d%d%d%d%d%d)(%d%d%d%d%d%d%d%d%d)$')
    if not full_seconds then return nil end
    local debt = (tonumber(full_seconds) - seconds) * 1e9 + (tonumber(full_nanos) - micros * 1000)
    return { debt = max(debt, 0) }
  end

  -- Leased units start to come back only when the lease ends, since they may be spent that late.
  function bucket.room(c, rule, lease)
    return max(rule.capacity - ceil(max(c.debt, lease * 1e6) / rule.interval), 0)
  end

  function bucket.wait(c, rule, units)
    return ceil((c.debt - (rule.capacity - units) * rule.interval) / 1e6)
  end

  function bucket.take(c, rule, units, lease)
    c.debt = max(c.debt, lease * 1e6) + units * rule.interval
  end

  function bucket.give(c, rule, units, taken_at)
    if (now - taken_at) * 1e6 <= rule.capacity * rule.interval then
      c.debt = max(c.debt - units * rule.interval, 0)
    end
  end

  function bucket.write(c)
    if c.debt == 0 then return redis.call('DEL', c.key) end
    local nanos = micros * 1000 + c.debt
    local full = format('%d%09d', seconds + floor(nanos / 1e9), nanos % 1e9)
    redis.call('SET', c.key, full, 'PXAT', format('%d', seconds * 1000 + ceil(nanos / 1e6)))
  end

  return bucket
end
