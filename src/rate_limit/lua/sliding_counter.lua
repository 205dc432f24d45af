-- Part of decide.lua. The key holds `ends:count:previous`: the window's end in Unix milliseconds,
-- its count, and the count of the window before, which fades evenly over this one. Counts below
-- 1,000 are written as three digits each, without colons, which Redis stores as one integer.
local function sliding_counter()
  local sliding = {}

  function sliding.read(_, value, rule)
    if value then
      local ends, count, previous = match(value, '^(%d%d%d%d%d%d%d%d%d%d%d%d%d)(%d%d%d)(%d%d%d)$')
      if not ends then ends, count, previous = match(value, '^(%d+):(%d+):(%d+)$') end
      if not ends then return nil end
      ends, count = tonumber(ends), tonumber(count)
      if ends > now then return { ends = ends, count = count, previous = tonumber(previous) } end
      if count > 0 and ends + rule.window > now then
        return { ends = ends + rule.window, count = 0, previous = count }
      end
    end
    return { ends = now + rule.window, count = 0, previous = 0 }
  end

  function sliding.room(c, rule)
    local faded = ceil(c.previous * min(c.ends - now, rule.window) / rule.window)
    return max(rule.capacity - c.count - faded, 0)
  end

  function sliding.wait(c, rule, units)
    local spare = rule.capacity - units
    if c.count <= spare then
      return c.ends - now - floor((spare - c.count) * rule.window / c.previous)
    end
    return c.ends + rule.window - now - floor(spare * rule.window / c.count)
  end

  function sliding.take(c, _, units)
    c.count = c.count + units
  end

  function sliding.give(c, rule, units, taken_at)
    if taken_at >= c.ends - rule.window then
      c.count = max(c.count - units, 0)
    elseif taken_at >= c.ends - 2 * rule.window then
      c.previous = max(c.previous - units, 0)
    end
  end

  function sliding.write(c, rule)
    if c.count + c.previous == 0 then return redis.call('DEL', c.key) end
    local layout = c.count < 1000 and c.previous < 1000 and '%d%03d%03d' or '%d:%d:%d'
    local value = format(layout, c.ends, c.count, c.previous)
    local expires = c.count > 0 and c.ends + rule.window or c.ends
    redis.call('SET', c.key, value, 'PXAT', format('%d', expires))
  end

  return sliding
end
