-- The counter holds the debt, as debt.lua describes it.
--
-- A debt is a time, and says how many units are in use only together with the rate at which they
-- were taken. Where plans can change, a second key holds `value:interval`: the bucket's value and
-- the nanoseconds for one unit. It no longer applies once something else has written the bucket.
-- Includes: rate_limit/lua/now.lua, rate_limit/lua/algorithms/debt.lua
-- Exports: token_bucket

function token_bucket()
  local bucket = {}
  -- 102 days, which is still exact as a Lua number.
  local MAX_DEBT = 8.8128e15

  function bucket.read(_, value)
    local debt = debt_of(value, seconds, nanos)
    return debt and { debt = debt, stored = debt, value = value }
  end

  function bucket.read_rate(c, rule, key, value)
    local bucket_value, interval = match(value or '', '^(%d+):([1-9]%d*)$')
    c.rate_key = key
    c.interval = c.debt > 0 and bucket_value == c.value and tonumber(interval) or rule.interval
  end

  -- Leased units start to come back only when the lease ends, since they may be spent that late.
  function bucket.room(c, rule, lease)
    local used = c.debt / (c.interval or rule.interval)
    return rule.capacity - ceil(max(used, lease * 1e6 / rule.interval))
  end

  function bucket.wait(c, rule, units)
    return (c.debt - (rule.capacity - units) * (c.interval or rule.interval)) / 1e6
  end

  function bucket.last_turn(c, rule)
    return bucket.wait(c, rule, 0)
  end

  function bucket.take(c, rule, units, delay)
    local start = floor(delay * 1e6 + 0.5)
    local left = max(c.debt - start, 0)
    if c.interval and c.interval ~= rule.interval then
      left, c.interval = floor(left / c.interval * rule.interval), rule.interval
    end
    c.debt = start + left + units * rule.interval
  end

  function bucket.give(c, rule, units, taken_at)
    if (now - taken_at) * 1e6 <= rule.capacity * rule.interval then
      c.debt = max(c.debt - units * (c.interval or rule.interval), 0)
    end
  end

  function bucket.overrun(c, rule, units)
    c.debt = min(c.debt + units * (c.interval or rule.interval), MAX_DEBT)
  end

  function bucket.lasts(c, rule)
    local ends = c.debt > 0 and bucket_end(c.debt, rule.window, seconds, nanos)
    return ends, c.debt > rule.capacity * rule.interval
  end

  function bucket.rewind(c, _, _, step)
    c.debt, c.stored = max(c.debt - step * 1e6, 0), 0
    return c
  end

  function bucket.write(c, rule)
    if c.debt == 0 then return redis.call('DEL', c.key) end
    store_debt(c.key, c.stored, c.debt, rule.window, seconds, nanos)
    if c.rate_key then
      local full = nanos + c.debt
      local nano = full % 1e9
      local rate = format('%d%09d:%d', seconds + (full - nano) / 1e9, nano, c.interval)
      redis.call('SET', c.rate_key, rate, 'PXAT', format('%d', seconds * 1000 + ceil(full / 1e6)))
    end
  end

  return bucket
end
