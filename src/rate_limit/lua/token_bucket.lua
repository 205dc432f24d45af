-- Part of decide.lua. The counter holds the debt, as debt.lua describes it.
local function token_bucket()
  local bucket = {}

  function bucket.read(_, value)
    local debt = debt_of(value)
    return debt and { debt = debt, stored = debt }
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

  function bucket.write(c, rule)
    if c.debt == 0 then return redis.call('DEL', c.key) end
    store_debt(c.key, c.stored, c.debt, rule.window)
  end

  return bucket
end
