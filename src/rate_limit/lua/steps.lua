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

-- The ms by which the key's times lie too far ahead, or 0. The caller's own clock says what time
-- is `expected`, and what it would be `without_step` if it has seen one. Where both are 0, the key is
-- taken to have been written just now.
function step_since(key, ends, now, expected, without_step)
  -- Limits must not fail under an ACL that lacks this command.
  local left = tonumber(redis.pcall('PTTL', key)) or -1
  -- Version 0.2 let a key expire at its end.
  if left < 0 or now + left < ends + 50 then return 0 end
  -- With a later time and rounding up, a key never seems newer than it is.
  local _, later = read_clock()
  local written = ends - 16 * (later + left + 2 - ends - 100)
  if written <= now then return 0 end
  return (written <= expected and expected or math.max(written, without_step)) - now
end
