-- The size and the time to live of a key.
-- Includes: lua/common.lua
-- Exports: outlive, size_of

function outlive(key, ms)
  if redis.call('PTTL', key) < ms then redis.call('PEXPIRE', key, digits(ms)) end
end

-- A key of another type counts as empty.
function size_of(key)
  return accepted(redis.pcall('STRLEN', key)) or 0
end
