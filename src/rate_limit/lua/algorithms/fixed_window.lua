-- Fixed windows and calendar quotas. The key holds the count,
-- followed by the window's end as 13 digits of Unix milliseconds. Redis stores that as one integer.
-- A window that is booked ahead has BOOKED added to its count.
-- Includes: rate_limit/lua/now.lua
-- Exports: fixed_window, BOOKED

-- Once waiters have booked into a window that has yet to open, a counter's key describes that window.
-- This is then added to a count.
BOOKED = 1e15

function fixed_window()
  local fixed = {}

  function fixed.read(_, value, rule)
    local ends = rule.ends or now + rule.window
    local c = { count = 0, starts = ends - rule.window, ends = ends }
    if not value then return c end
    if #value < 14 or not match(value, '^%d+$') then return nil end
    ends = tonumber(string.sub(value, -13))
    if ends <= now then return c end

    local count = tonumber(string.sub(value, 1, -14))
    local is_booked = count > BOOKED / 2
    c.count = is_booked and max(count - BOOKED, 0) or count
    if not rule.ends then
      c.starts, c.ends = ends - rule.window, ends
      c.is_ahead = is_booked and c.starts > now
    elseif ends > rule.ends or rule.ends - ends > rule.window / 2 then
      -- The time zone has changed. The count ends with its period in whichever zone is later.
      c.ends = ends
    end
    return c
  end

  function fixed.room(c, rule)
    local room = rule.capacity - c.count
    return c.is_ahead and min(room, 0) or room
  end

  function fixed.wait(c, rule, units)
    return (c.count + units <= rule.capacity and c.starts or c.ends) - now
  end

  function fixed.last_turn(c)
    return c.starts - now
  end

  function fixed.take(c, rule, units, delay)
    local at = now + floor(delay)
    if at >= c.ends then c.count, c.starts, c.ends, c.is_ahead = 0, at, at + rule.window, true end
    c.count = c.count + units
  end

  function fixed.give(c, _, units, taken_at)
    if taken_at >= c.starts then c.count = max(c.count - units, 0) end
  end

  function fixed.overrun(c, _, units, taken_at)
    if taken_at >= c.starts then c.count = c.count + units end
  end

  function fixed.lasts(c, rule)
    return (c.count > 0 or c.is_ahead) and c.ends, c.ends > (rule.ends or now + rule.window)
  end

  -- A step back over midnight leaves a calendar's count in the period that has begun once already.
  function fixed.rewind(c, rule, value, step)
    if not rule.ends then
      return fixed.read(c.key, string.sub(value, 1, -14) .. format('%013d', c.ends - step), rule)
    end
    if step > rule.window / 2 then c.ends = rule.ends end
    return c
  end

  function fixed.write(c)
    local count = c.is_ahead and c.count + BOOKED or c.count
    if count == 0 then return redis.call('DEL', c.key) end
    redis.call('SET', c.key, format('%d%d', count, c.ends), 'PXAT', expiry(c.ends, now))
  end

  return fixed
end
