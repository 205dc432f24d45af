-- Reads sessions, and writes nothing. One that would make the call slow is left for a plain HGETALL.
-- KEYS: the sessions
-- ARGV: what one session may cost and what all may, in bytes, and the cost of a field;
--   or nothing, to read only what lists of sessions and long connections need
-- Reply: the time in microseconds, then for each key its PTTL and its names and values, joined by the
--   byte 255, which UTF-8 never holds. One string is quicker to send and to parse than many.
--   A key that is no hash gives the empty string, and a session that was left gives its cost.
-- Includes: client/clock.lua

local call, pcall, concat = redis.call, redis.pcall, table.concat
local largest, budget, field_cost = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])

-- So few bytes are not worth a call to count their fields.
local FEW_BYTES = 1024

local function read(key, size)
  local cost = size
  if size > FEW_BYTES then
    cost = size + field_cost * call('HLEN', key)
  end
  if cost > largest or cost > budget then
    return cost
  end
  local hash = call('HGETALL', key)
  budget = budget - size - field_cost * #hash / 2
  return concat(hash, '\255')
end

local function summarise(key)
  local names, hash = { 's', 't', 'g', 'l', 'k' }, {}
  for i, value in ipairs(call('HMGET', key, unpack(names))) do
    hash[#hash + 1] = value and names[i] .. '\255' .. value or nil
  end
  return concat(hash, '\255')
end

local now = read_clock()
local reply = { now }
for i, key in ipairs(KEYS) do
  local size = pcall('HGET', key, 'n')
  reply[2 * i] = call('PTTL', key)
  if type(size) ~= 'table' then
    reply[2 * i + 1] = largest and read(key, tonumber(size) or 0) or summarise(key)
  else
    -- Any other refusal, such as a missing permission, is the same for every key: raise it.
    reply[2 * i + 1] = string.find(size.err, 'WRONGTYPE', 1, true) and '' or call('HGET', key, 'n')
  end
end
return reply
