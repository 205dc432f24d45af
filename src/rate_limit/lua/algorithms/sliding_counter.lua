-- The key holds `ends:count:previous`: the window's end in Unix
-- milliseconds, its count, and the count of the window before, which fades evenly over this one.
-- Counts below 1,000 are written as three digits each, without colons, which Redis stores as one
-- integer. A window that is booked ahead has BOOKED added to `previous`.
-- Includes: rate_limit/lua/now.lua, rate_limit/lua/algorithms/fixed_window.lua
-- Exports: sliding_counter

function sliding_counter()
  local sliding = {}

  function sliding.read(_, value, rule)
    if value then
      local ends, count, previous = match(value, '^(%d%d%d%d%d%d%d%d%d%d%d%d%d)(%d%d%d)(%d%d%d)$')
      if not ends then ends, count, previous = match(value, '^(%d+):(%d+):(%d+)$') end
      if not ends then return nil end
      ends, count, previous = tonumber(ends), tonumber(count), tonumber(previous)
      if ends > now then
        local is_booked = previous > BOOKED / 2
        return {
          ends = ends, count = count, previous = is_booked and max(previous - BOOKED, 0) or previous,
          is_ahead = is_booked and ends - rule.window > now,
        }
      end
      if count > 0 and ends + rule.window > now then
        return { ends = ends + rule.window, count = 0, previous = count }
      end
    end
    return { ends = now + rule.window, count = 0, previous = 0 }
  end

  function sliding.room(c, rule)
    local faded = ceil(c.previous * min(c.ends - now, rule.window) / rule.window)
    local room = rule.capacity - c.count - faded
    return c.is_ahead and min(room, 0) or room
  end

  function sliding.wait(c, rule, units)
    local spare = rule.capacity - units
    if c.count + c.previous <= spare then return c.ends - rule.window - now end
    if c.count <= spare then
      return c.ends - now - floor((spare - c.count) * rule.window / c.previous)
    end
    return c.ends + rule.window - now - floor(spare * rule.window / c.count)
  end

  function sliding.last_turn(c, rule)
    return sliding.wait(c, rule, 0)
  end

  function sliding.take(c, rule, units, delay)
    local at = now + floor(delay)
    if at >= c.ends + rule.window then
      c.ends, c.count, c.previous, c.is_ahead = at + rule.window, 0, 0, true
    elseif at >= c.ends then
      c.ends, c.count, c.previous, c.is_ahead = c.ends + rule.window, 0, c.count, true
    end
    c.count = c.count + units
  end

  function sliding.give(c, rule, units, taken_at)
    if taken_at >= c.ends - rule.window then
      c.count = max(c.count - units, 0)
    elseif taken_at >= c.ends - 2 * rule.window then
      c.previous = max(c.previous - units, 0)
    end
  end

  function sliding.overrun(c, _, units)
    c.count = c.count + units
  end

  function sliding.lasts(c, rule)
    local ends = c.count > 0 and c.ends + rule.window or (c.previous > 0 or c.is_ahead) and c.ends
    return ends, c.ends > now + rule.window
  end

  function sliding.rewind(c, rule, _, step)
    local previous = c.is_ahead and c.previous + BOOKED or c.previous
    return sliding.read(c.key, format('%d:%d:%d', c.ends - step, c.count, previous), rule)
  end

  function sliding.write(c, rule)
    local previous = c.is_ahead and c.previous + BOOKED or c.previous
    if c.count + previous == 0 then return redis.call('DEL', c.key) end
    local layout = c.count < 1000 and previous < 1000 and '%d%03d%03d' or '%d:%d:%d'
    local value = format(layout, c.ends, c.count, previous)
    redis.call('SET', c.key, value, 'PXAT', expiry(sliding.lasts(c, rule), now))
  end

  return sliding
end
