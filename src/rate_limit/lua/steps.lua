-- Finds the keys that were written before the clock stepped back.
--
-- A key's times cannot show that, since a booking or a debt lies ahead too. So its expiry tells when
-- it was written: a key outlives its use by 100 ms, and by a 16th of the time that was then left.
-- Includes: client/clock.lua
-- Exports: expiry, step_since

-- For a key that is of use until `ends`.
function expiry(ends, now)
  return string.format('%d', ends + 100 + math.floor((ends - now) / 16))
end

-- The ms by which the key's times lie too far ahead, or 0. `expected` is what the caller's own clock
-- makes of the time. Without it, the key is taken to have been written just now.
function step_since(key, ends, now, expected)
  local left = redis.call('PTTL', key)
  -- Version 0.2 let a key expire at its end.
  if left < 0 or now + left < ends + 50 then return 0 end
  -- With a later time and rounding up, a key never seems newer than it is.
  local _, later = read_clock()
  local written = ends - 16 * (later + left + 2 - ends - 100)
  return written > now and math.max(written, expected) - now or 0
end
