-- Part of decide.lua. The key holds the count, followed by the window's end as 13 digits of Unix
-- milliseconds. Redis stores that as one integer.
local function fixed_window()
  local fixed = {}

  function fixed.read(_, value, rule)
    if value then
      if #value < 14 or not match(value, '^%d+$') then return nil end
      local ends = tonumber(string.sub(value, -13))
      if ends > now then return { count = tonumber(string.sub(value, 1, -14)), ends = ends } end
    end
    return { count = 0, ends = now + rule.window }
  end

  function fixed.room(c, rule)
    return max(rule.capacity - c.count, 0)
  end

  function fixed.wait(c)
    return c.ends - now
  end

  function fixed.take(c, _, units)
    c.count = c.count + units
  end

  function fixed.give(c, rule, units, taken_at)
    if taken_at >= c.ends - rule.window then c.count = max(c.count - units, 0) end
  end

  function fixed.write(c)
    if c.count == 0 then return redis.call('DEL', c.key) end
    local ends = format('%d', c.ends)
    redis.call('SET', c.key, format('%d', c.count) .. ends, 'PXAT', ends)
  end

  return fixed
end
